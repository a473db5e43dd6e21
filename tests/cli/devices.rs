//! What is said and submitted where the program and the machine do not match. NVIDIA's and Slurm's commands are mocks.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::project::{Project, assert_fails, succeed};

/// `arguments`, where the only program on the path is a `script` of this `name`.
fn beside(project: &Project, name: &str, script: &str, arguments: &str) -> Command {
    project.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(project.path("bin").join(name), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = project.command(arguments);
    command.env("PATH", project.path("bin"));
    command
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_build_without_cuda_says_so_only_beside_a_gpu() {
    let project = Project::with_photos(3);
    for (script, says) in [("echo 'GPU 0: a mock'", true), ("exit 9", false)] {
        let arguments = format!("extract photos --out {says} --set backbone.model=model");
        let output = beside(&project, "nvidia-smi", script, &arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && said.contains("built without CUDA; rebuild it") == says, "{said}");
    }
}

#[test]
fn jobs_that_ask_for_gpus_run_a_cuda_program_on_them() {
    let project = Project::with_photos(3);
    let submit = |more: &str| {
        // The bank of a CPU would not fit this cache, and that of a GPU is not kept there.
        let settings =
            "--set backbone.model=model --set cache.max_size=1KB --set finetune.images=12 --set finetune.trial=true";
        beside(
            &project,
            "sbatch",
            r#"echo "$@" >>jobs; echo 7"#,
            &format!("submit photos --out out --shards 2 --json {settings} {more}"),
        )
    };
    assert_fails(&mut submit("-- --time=1"), &["cache.max_size"]);
    assert_fails(&mut submit("--program missing -- --gpus=1"), &["missing"]);
    if !cfg!(feature = "cuda") {
        assert_fails(&mut submit("-- --gres=gpu:1"), &["built without CUDA", "make submit"]);
    }
    assert!(!project.path("jobs").exists());

    project.write("for gpus/newkind", "");
    std::os::unix::fs::symlink("for gpus", project.path("link")).unwrap();
    assert!(submit("--program link/newkind -- -G 1").output().unwrap().status.success());
    let jobs = fs::read_to_string(project.path("jobs")).unwrap();
    assert!(
        jobs.lines().count() == 2 && jobs.lines().all(|job| job.contains("link/newkind' ") && job.contains("-G 1")),
        "{jobs}"
    );
    let submitted = jobs.split('\'').find(|word| word.ends_with(".toml")).unwrap();
    assert!(fs::read_to_string(submitted).unwrap().contains("device = \"cuda:0\""));
}

#[test]
fn features_that_are_not_finite_are_refused_by_extract_and_by_predict() {
    let project = Project::with_photos(3);
    let device = if cfg!(feature = "cuda") { "--set device=cuda" } else { "--set device=cpu" };
    // Only a bright blue overflows this model.
    project.write(
        "model/config.json",
        r#"{"num_attention_heads": 3, "image_mean": [0.5, 0.5, 0], "image_std": [0.2, 0.2, 1e-38]}"#,
    );
    let plain = |colour: [u8; 3], name: &str| {
        fs::create_dir_all(project.path(name).parent().unwrap()).unwrap();
        image::RgbImage::from_pixel(40, 40, image::Rgb(colour)).save(project.path(name)).unwrap();
    };
    (0..6).for_each(|i| plain([40 * i, 255 - 40 * i, 0], &format!("warm/{i}.png")));
    plain([0, 0, 255], "cold/0.png");
    succeed(
        &mut project.command(&format!("cluster tiny.toml --data warm --out out --set extract.precision=f32 {device}")),
    );
    assert_fails(&mut project.command(&format!("predict out cold {device}")), &["not finite"]);
    assert!(!project.path("predictions.parquet").exists());
    assert_fails(&mut project.command(&format!("extract tiny.toml --out other {device}")), &["not finite"]);
}
