use std::fs;

use crate::project::{Project, of_stages, photo};

const ALL_FRESH: &str = "fresh fresh fresh fresh fresh";

#[test]
fn only_what_a_setting_touches_runs_again() {
    let project = Project::with_photos(6);
    assert_eq!(project.outcomes("extract tiny.toml"), "computed");
    assert_eq!(project.outcomes("run tiny.toml"), "fresh computed computed computed computed");
    assert_eq!(project.outcomes("run tiny.toml"), ALL_FRESH);
    assert_eq!(project.outcomes("run runs/tiny/settings.toml"), ALL_FRESH);
    assert_eq!(project.outcomes("cluster tiny.toml --set cluster.method=ward"), "cached cached computed");
    assert!(project.path("runs/tiny_ward/assignments.parquet").exists());
    assert_eq!(
        project.outcomes("run tiny.toml --out runs/tiny --set extract.patches=none"),
        "computed fresh fresh fresh fresh"
    );
    assert!(!project.path("runs/tiny/patches").exists());

    let retrained = project.json("finetune tiny.toml --set finetune.epochs=3");
    assert_eq!((of_stages(&retrained, "outcome"), &retrained["views_computed"]), ("cached computed".into(), &0.into()));
    let before = project.results("runs/tiny");
    let forced = project.json("run runs/tiny/settings.toml --force extract,finetune");
    assert_eq!(
        (of_stages(&forced, "outcome"), &forced["views_computed"]),
        ("computed computed fresh fresh fresh".into(), &24.into())
    );
    assert_eq!(project.results("runs/tiny"), before);
}

#[test]
fn the_model_runs_on_added_images_only() {
    let project = Project::with_photos(6);
    assert_eq!(project.json("run tiny.toml")["views_computed"], 2 * 24);
    (0..10).for_each(|number| project.write(&format!("photos/extra-{number}.png"), photo(2, 100 + number)));
    assert_eq!(project.json("extract tiny.toml")["views_computed"], 10);
    assert_eq!(project.json("run tiny.toml")["views_computed"], 10);
    fs::rename(project.path("photos/extra-0.png"), project.path("photos/red/relabelled.png")).unwrap();
    assert_eq!(project.json("run tiny.toml")["views_computed"], 0);

    // The result owes nothing to what the cache happened to hold.
    fs::remove_dir_all(project.path("cache")).unwrap();
    project.json("run tiny.toml --out cold");
    assert_eq!(project.results("cold"), project.results("runs/tiny"));
}

#[test]
fn status_names_what_changed() {
    let project = Project::with_photos(6);
    assert_eq!(of_stages(&project.json("status tiny.toml"), "state"), "missing missing missing missing missing");
    assert!(!project.path("runs").exists());
    project.json("run tiny.toml");
    let status = project.json("status runs/tiny");
    assert_eq!(
        (of_stages(&status, "state"), &status["classes"]),
        (ALL_FRESH.into(), &serde_json::json!([["green", 3], ["red", 3]]))
    );

    let reasons = |arguments: &str, stage: usize| project.json(arguments)["stages"][stage]["reasons"].to_string();
    let changed = "status tiny.toml --set finetune.epochs=5";
    assert_eq!(of_stages(&project.json(changed), "state"), "fresh stale stale stale stale");
    assert_eq!(reasons(changed, 1), r#"["finetune.epochs changed from 20 to 5"]"#);
    project.write("photos/red/red-0.png", photo(0, 77));
    assert_eq!(reasons("status tiny.toml", 0), r#"["the images changed"]"#);
    project.write("photos/red/red-0.png", photo(0, 0));
    project.write("runs/tiny/categories.parquet", "mine");
    assert_eq!(reasons("status tiny.toml", 2), r#"["categories.parquet was edited"]"#);
    assert_eq!(project.outcomes("run tiny.toml"), "fresh fresh cached fresh fresh");
    assert_eq!(fs::read(project.path("runs/tiny/previous/categories.parquet")).unwrap(), b"mine");
}

#[test]
fn a_folder_never_mixes_two_runs_or_loses_one() {
    let project = Project::with_photos(6);
    project.json("run tiny.toml --out out");
    let first = project.results("out");
    project.write("out/notes.txt", "mine");
    project.json("finetune tiny.toml --out out --set seed=1");
    assert!(!project.path("out/assignments.parquet").exists() && !project.path("out/metrics.json").exists());
    assert!(project.path("out/notes.txt").exists());
    let mut kept = project.results("out");
    kept.extend(project.results("out/previous"));
    assert!(first.iter().all(|(name, hash)| kept.get(name) == Some(hash)));
    assert!(fs::read_to_string(project.path("out/previous/settings.toml")).unwrap().contains("\nseed = 0\ndevice"));
}

#[test]
fn two_sources_of_one_name_get_two_folders() {
    let project = Project::with_photos(4);
    (0..3).for_each(|class| project.write(&format!("other/photos/{class}.png"), photo(class, 0)));
    let out = |source: &str| project.json(&format!("extract {source} --set backbone.model=model"))["out"].clone();
    let (first, second) = ("runs/photos_model", "runs/photos_model-2");
    assert_eq!([out("photos"), out("other/photos"), out("./photos/")], [first, second, first]);
}

#[test]
fn outputs_stay_whole_after_gc() {
    let project = Project::with_photos(6);
    project.json("run tiny.toml --set classes=auto --out out");
    let before = project.results("out");
    assert_eq!(project.json("gc")["bytes"], 0);
    let freed = project.json("gc --all");
    assert!(freed["bytes"].as_u64() > Some(0) && freed["remaining_bytes"] == 0);
    assert_eq!(project.outcomes("run tiny.toml --set classes=auto --out out"), ALL_FRESH);
    assert_eq!(project.results("out"), before);
    assert_eq!(
        project.outcomes("cluster tiny.toml --set classes=auto --set cluster.method=c2p --out out"),
        "fresh fresh computed"
    );
}
