//! The whole program on a GPU.

use serde_json::Value;

use crate::faults::assert_survives_kills;
use crate::project::{Project, assert_fails, of_stages, photo, succeed};

/// Without the choices that these near-copies leave to rounding: between two equal partitions, and of neighbours.
const SHORT: &str = "--set sepnet.update=always --set cure.neighbour_share=0 --set finetune.trial=false \
                     --set finetune.first_block=1 --set finetune.views=3 --set finetune.epochs=3 \
                     --set finetune.batch_size=8 --set cure.tune_epochs=2 --set sepnet.pretrain_epochs=2 \
                     --set sepnet.peb_images=4";

fn categories(project: &Project, out: &str) -> Vec<String> {
    project.column(&format!("{out}/assignments.parquet"), "category")
}

fn losses(project: &Project, out: &str) -> Vec<f64> {
    project.column(&format!("{out}/history.parquet"), "loss").iter().map(|loss| loss.parse().unwrap()).collect()
}

#[track_caller]
fn assert_same_losses(found: &[f64], expected: &[f64], tolerance: f64) {
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_close),
        "{found:?} against {expected:?}"
    );
}

/// The result, and what was said on the way.
fn run(project: &Project, arguments: &str) -> (Value, String) {
    let output = project.command(arguments).arg("--json").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    (serde_json::from_slice(&output.stdout).unwrap(), said)
}

#[test]
fn every_method_trains_and_predicts_as_on_the_cpu() {
    let project = Project::with_photos(10);
    for method in ["cure", "sepnet", "simgcd", "none"] {
        let on = |out: &str, device: &str, precision: &str| {
            let more =
                format!("--set finetune.method={method} --set device={device} --set extract.precision={precision}");
            project.json(&format!("evaluate tiny.toml --out {out} {SHORT} {more}"));
        };
        on("cpu", "cpu", "f32");
        // These colours are told apart with no training at all, so it is the losses that show that it is the same.
        for (precision, tolerance) in [("f32", 1e-3), ("f16", 1e-2)] {
            on(precision, "cuda", precision);
            assert_same_losses(&losses(&project, precision), &losses(&project, "cpu"), tolerance);
            assert_eq!(categories(&project, precision), categories(&project, "cpu"), "{method} in {precision}");
        }
        for device in ["cuda", "cpu"] {
            project.json(&format!("predict f16 photos/_unlabeled --set device={device}"));
            assert_eq!(project.column("predictions.parquet", "category"), categories(&project, "f16")[..30]);
        }
    }
}

#[test]
fn a_siglip_trains_as_on_the_cpu() {
    let project = Project::with_photos(10);
    crate::tiny_model::write_siglip(&project.path("model"));
    for method in ["cure", "sepnet"] {
        for (out, device, precision) in [("cpu", "cpu", "f32"), ("f32", "cuda", "f32"), ("f16", "cuda", "f16")] {
            let more =
                format!("--set finetune.method={method} --set device={device} --set extract.precision={precision}");
            project.json(&format!("cluster tiny.toml --out {out} {SHORT} {more}"));
            assert_same_losses(
                &losses(&project, out),
                &losses(&project, "cpu"),
                if out == "f16" { 1e-2 } else { 1e-3 },
            );
        }
    }
}

#[test]
fn embeddings_train_as_on_the_cpu() {
    let project = Project::with_photos(10);
    project.json("extract tiny.toml --out first");
    for method in ["cure", "sepnet", "simgcd"] {
        for device in ["cpu", "cuda"] {
            let more = format!("--set finetune.method={method} --set device={device} --set extract.precision=f32");
            project.json(&format!("evaluate first/cls.parquet --out {device} {SHORT} --set cure.tune_epochs=0 {more}"));
        }
        assert_same_losses(&losses(&project, "cuda"), &losses(&project, "cpu"), 1e-3);
        assert_eq!(categories(&project, "cuda"), categories(&project, "cpu"), "{method}");
    }
}

#[test]
fn the_defaults_take_the_gpu_and_fresh_views_train() {
    let project = Project::with_photos(10);
    let (result, said) = run(&project, "run photos --out out --set backbone.model=model --set finetune.epochs=2");
    assert!(said.contains("on cuda:0 in f16") && said.contains("a bank in 16 bits"), "{said}");
    assert_eq!(result["found"]["new_categories"], 2);
    let fresh = "--set device=cuda --set finetune.views=fresh --set extract.precision=bf16 --set extract.fit=pad";
    project.json(&format!("cluster tiny.toml --out fresh {SHORT} {fresh}"));
    assert_eq!(categories(&project, "fresh").iter().filter(|name| *name == "red").count(), 10);
}

#[test]
fn where_the_bank_lives_changes_nothing() {
    let places = [
        ("", "on the GPU"),
        ("--set memory.gpu=2MB", "in the host's memory"),
        ("--set memory.gpu=2MB --set memory.host=100KB", "computed again at each use"),
    ];
    let [first, others @ ..] = places.map(|(memory, place)| {
        let project = Project::with_photos(10);
        let common = "--set device=cuda --set memory.bits=8 --set finetune.first_block=2";
        let (_, said) = run(&project, &format!("cluster tiny.toml --out out {SHORT} {common} {memory}"));
        assert!(said.lines().any(|line| line.contains("a bank in 8 bits") && line.ends_with(place)), "{said}");
        project.results("out")
    });
    assert!(others.iter().all(|other| *other == first));
}

#[test]
fn a_folder_keeps_the_bits_that_it_started_with() {
    let project = Project::with_photos(4);
    let command = format!("finetune tiny.toml --out out {SHORT} --set device=cuda");
    assert!(run(&project, &format!("{command} --set memory.gpu=1MB")).1.contains("a bank in 8 bits"));
    assert_eq!(project.outcomes(&command), "fresh fresh");
    assert_eq!(project.outcomes(&format!("{command} --set memory.bits=16")), "fresh computed");
}

#[test]
fn a_run_killed_again_and_again_ends_as_one_left_alone() {
    for method in ["cure", "sepnet"] {
        let more = format!("--set device=cuda --set finetune.batch_size=16 --set finetune.method={method}");
        assert_survives_kills(&format!("cluster tiny.toml --out out {SHORT} {more}"));
    }
}

#[test]
fn shards_and_unreadable_files_change_no_embedding() {
    let [whole, sharded] = [0, 3].map(|shards| {
        let project = Project::with_photos(10);
        project.write("photos/_unlabeled/cut.png", &photo(0, 0)[..99]);
        (0..shards)
            .for_each(|i| _ = project.json(&format!("extract tiny.toml --set device=cuda --shard {i}/{shards}")));
        project.json("extract tiny.toml --out out --set device=cuda");
        project.results("out")
    });
    assert_eq!(whole, sharded);
}

#[test]
fn a_gpu_that_is_passed_over_is_explained() {
    let (project, command) = (Project::with_photos(3), "extract photos --out out --set backbone.model=model");
    let hidden = project.command(command).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert!(String::from_utf8_lossy(&hidden.stderr).contains("running on the CPU: cannot use GPU 0"), "{hidden:?}");
    assert!(run(&project, command).1.contains("as this folder's earlier run did"));

    project.write("model/config.json", r#"{"num_attention_heads": 4}"#);
    assert!(run(&project, "extract photos --out other --set backbone.model=model").1.contains("a multiple of 8"));
    assert_fails(&mut project.command("extract tiny.toml --set device=cuda"), &["a multiple of 8", "device=cpu"]);
}

#[test]
fn a_gpus_run_is_clustered_again_where_there_is_none() {
    let (project, command) =
        (Project::with_photos(6), format!("evaluate tiny.toml --out out {SHORT} --set device=cuda"));
    project.json(&command);
    let result =
        succeed(project.command(&format!("{command} --set cluster.method=guided")).env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(of_stages(&result, "outcome"), "fresh fresh computed computed");
}
