use std::fs;
use std::process::Stdio;
use std::time::Duration;

use crate::project::{Project, succeed};

const LONG_RUN: &str = "run tiny.toml --out out --set finetune.epochs=40 --set finetune.batch_size=16";

/// The finished packs, checkpoints and steps in the cache.
fn saved(project: &Project) -> Vec<(std::path::PathBuf, Option<std::time::SystemTime>)> {
    let files = walkdir::WalkDir::new(project.path("cache")).sort_by_file_name().into_iter().flatten();
    let is_save = |name: &str| name.ends_with(".pack") || name == "checkpoint" || name == "record.json";
    let saves = files.filter(|file| is_save(&file.file_name().to_string_lossy()));
    saves.map(|file| (file.path().into(), file.metadata().ok().and_then(|metadata| metadata.modified().ok()))).collect()
}

#[test]
fn a_run_killed_again_and_again_ends_as_one_left_alone() {
    assert_survives_kills(LONG_RUN);
}

pub fn assert_survives_kills(run: &str) {
    let (calm, harried) = (Project::with_photos(40), Project::with_photos(40));
    calm.json(run);
    let mut kills = 0;
    // Each attempt dies shortly after it saves something. Were saves not picked up, this would never finish.
    for attempt in 0..500 {
        let before = saved(&harried);
        let mut child = harried.command(run).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() && saved(&harried) == before {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_millis(attempt * 3 % 7));
        child.kill().unwrap();
        if child.wait().unwrap().success() {
            break;
        }
        kills += 1;
    }
    assert!((5..500).contains(&kills), "{kills} kills");
    assert_eq!(harried.results("out"), calm.results("out"));
}

#[test]
fn the_number_of_cores_changes_nothing() {
    let [one, three] = ["1", "3"].map(|threads| {
        let project = Project::with_photos(40);
        succeed(project.command("run tiny.toml --out out").env("RAYON_NUM_THREADS", threads));
        project.results("out")
    });
    assert_eq!(one, three);
}

#[test]
fn a_damaged_cache_is_computed_again() {
    let project = Project::with_photos(6);
    project.json("run tiny.toml --out first");
    for file in walkdir::WalkDir::new(project.path("cache")).into_iter().flatten() {
        let mut bytes = fs::read(file.path()).unwrap_or_default();
        let middle = bytes.len() / 2;
        if middle > 0 && !file.path().ends_with("record.json") {
            bytes[middle] ^= 0x10;
            fs::remove_file(file.path()).unwrap();
            fs::write(file.path(), bytes).unwrap();
        }
    }
    assert_eq!(project.outcomes("run tiny.toml --out second"), "computed computed computed computed computed");
    assert_eq!(project.results("second"), project.results("first"));
}

#[test]
fn two_runs_share_the_cache() {
    let project = Project::with_photos(20);
    std::thread::scope(|scope| {
        for command in ["run tiny.toml --out a", "run tiny.toml --out b", "gc --all"] {
            scope.spawn(|| project.json(command));
        }
    });
    assert_eq!(project.results("a"), project.results("b"));
}

#[test]
fn sepnet_resumes_with_its_memory_and_moments() {
    let run = "evaluate tiny.toml --out out --set finetune.method=sepnet --set finetune.epochs=30 --set finetune.batch_size=16";
    assert_survives_kills(run);
}
