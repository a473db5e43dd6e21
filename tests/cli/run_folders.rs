//! Going on with a run from its folder.

use std::fs;

use crate::project::{Project, assert_fails, of_stages, photo};

const ALL_FRESH: &str = "fresh fresh fresh fresh fresh";

#[test]
fn every_command_goes_on_with_the_run_in_a_folder() {
    let project = Project::with_photos(6);
    project.json("extract tiny.toml --out out --set classes=5");
    assert_eq!(project.outcomes("run out"), "fresh computed computed computed computed");
    let recut = project.json("cluster out --set cluster.classes=3");
    assert_eq!((of_stages(&recut, "outcome"), &recut["out"]), ("fresh fresh computed".into(), &"out".into()));
    assert_eq!(project.json("run out --set cluster.classes=auto")["found"]["new_categories"], 3);

    // What was left to the data still is, and a try that fails is forgotten.
    project.write("photos/more.png", photo(2, 50));
    project.json("run out");
    assert!(fs::read_to_string(project.path("out/settings.toml")).unwrap().contains("images = 25"));
    assert_fails(&mut project.command("run out --set finetune.lr=1e30"), &["not finite"]);
    assert_eq!(project.outcomes("run out"), ALL_FRESH);
    // A new folder numbers the categories afresh, which the later stages read.
    assert_eq!(project.outcomes("cluster out --out copy"), "cached cached cached");

    let edited = fs::read_to_string(project.path("out/settings.toml")).unwrap().replace("classes = 5", "classes = 4");
    project.write("out/settings.toml", edited);
    assert_eq!(project.json("run out")["found"]["new_categories"], 2);
    assert!(!project.path("runs").exists());
}

#[test]
fn a_project_can_be_moved() {
    let (old, new) = (Project::with_photos(6), Project::empty());
    old.json("run tiny.toml");
    for name in ["photos", "runs"] {
        fs::rename(old.path(name), new.path(name)).unwrap();
    }
    drop(old);
    assert_eq!(of_stages(&new.json("status runs/tiny"), "state"), ALL_FRESH);
    assert_eq!(new.json("export runs/tiny --folder sorted")["rows"], 24);
    assert_eq!(new.outcomes("run tiny.toml"), ALL_FRESH);
    assert_eq!(new.outcomes("run runs/tiny/settings.toml"), ALL_FRESH);
}

#[test]
fn an_image_that_has_changed_is_not_exported_under_its_old_category() {
    let project = Project::with_photos(6);
    project.json("cluster tiny.toml --out out");
    project.write("photos/added.png", photo(1, 50));
    assert_eq!(project.json("export out --folder before")["rows"], 24);
    project.write("photos/_unlabeled/blue-1.png", photo(0, 50));
    for how in ["", "--copy"] {
        assert_fails(&mut project.command(&format!("export out --folder after {how}")), &["changed", "blue-1.png"]);
        assert!(!project.path("after").exists());
    }
}

#[test]
fn new_categories_keep_their_numbers_as_photos_are_added() {
    let project = Project::with_photos(6);
    let name_of = |id: &str| {
        let place = project.column("out/assignments.parquet", "id").iter().position(|own| own.contains(id)).unwrap();
        project.column("out/assignments.parquet", "category").swap_remove(place)
    };
    project.write("photos/blue.png", photo(2, 50));
    assert!(project.json("run tiny.toml --out out")["changes"].is_null());
    assert_eq!(["blue", "yellow"].map(name_of), ["new-001", "new-002"]);

    // Yellow outgrows blue, and purple outgrows both.
    (0..3).for_each(|i| project.write(&format!("photos/yellow-{i}.png"), photo(3, 50 + i)));
    (0..12).for_each(|i| project.write(&format!("photos/purple-{i}.png"), photo(4, i)));
    assert_eq!(project.json("run out --set classes=5")["changes"]["appeared"], serde_json::json!(["new-003"]));
    assert_eq!(["blue", "yellow", "purple"].map(name_of), ["new-001", "new-002", "new-003"]);
    assert_eq!(project.outcomes("run out"), ALL_FRESH);
    project.json("predict out photos");
    let categories = ["predictions.parquet", "out/assignments.parquet"].map(|table| project.column(table, "category"));
    assert_eq!(categories[0], categories[1]);
}
