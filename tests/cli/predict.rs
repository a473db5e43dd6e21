use std::fs;
use std::io::Cursor;

use arrow_array::RecordBatch;
use serde_json::json;

use crate::project::{Project, assert_fails, lists, photo};

#[test]
fn a_runs_folder_alone_gives_back_its_categories() {
    let project = Project::with_photos(10);
    project.json("run tiny.toml --out out --set extract.fit=pad --set extract.precision=int8");
    ["cache", "model"].into_iter().for_each(|folder| fs::remove_dir_all(project.path(folder)).unwrap());
    project.json("predict out photos/_unlabeled");
    for column in ["category", "is_new", "confidence"] {
        assert_eq!(
            project.column("predictions.parquet", column),
            project.column("out/assignments.parquet", column)[..30]
        );
    }
}

#[test]
fn something_unlike_every_category_is_an_outlier() {
    let project = Project::with_photos(30);
    project.json("cluster tiny.toml --out out");
    let mut white = Cursor::new(Vec::new());
    image::RgbImage::from_pixel(40, 40, image::Rgb([255; 3])).write_to(&mut white, image::ImageFormat::Png).unwrap();
    project.write("next/a/b/white.png", white.into_inner());
    project.write("next/broken.png", "");
    project.write("next/red.png", photo(0, 500));
    assert_eq!(project.json("predict out next")["skipped"][0][0], "broken.png");
    assert_eq!(project.column("predictions.parquet", "is_outlier"), ["true", "false"]);
    assert!(!project.column("predictions.parquet", "category")[0].is_empty());

    project.json("predict out next/red.png");
    assert_eq!(["id", "category"].map(|name| project.column("predictions.parquet", name)), [["red.png"], ["red"]]);
    assert_fails(&mut project.command("predict out next --out out/cls.parquet"), &["not a table of predictions"]);
    assert_fails(&mut project.command("predict out out/cls.parquet"), &["holds embeddings"]);
    assert_fails(&mut project.command("predict nowhere next"), &["no finished run"]);
}

#[test]
fn a_run_on_embeddings_predicts_on_embeddings() {
    let project = Project::with_photos(10);
    project.json("extract tiny.toml --out first");
    project.json("run first/cls.parquet --out second --set classes=4");
    project.json("predict second first/cls.parquet");
    assert_eq!(
        project.column("predictions.parquet", "category"),
        project.column("second/assignments.parquet", "category")
    );
}

#[test]
fn a_group_that_the_run_did_not_have_is_pointed_out() {
    let project = Project::empty();
    // Each class has a dimension of its own. The run sees four of the five.
    let write = |name: &str, classes: usize| {
        let value = |i: usize| f32::from(i % 16 == i / 16 % classes) + (i * i % 101) as f32 / 1000.0;
        let rows = lists((0..60 * 16).map(value).collect(), 16);
        project.write_table(name, RecordBatch::try_from_iter([("embedding", rows)]).unwrap());
    };
    write("early.parquet", 4);
    write("later.parquet", 5);
    project.json("cluster early.parquet --out out");
    assert_eq!(project.json("predict out early.parquet")["unseen_groups"], json!([]));
    let fifth = Vec::from_iter((4..60).step_by(5).map(|row| format!("later.parquet:{row}")));
    assert_eq!(project.json("predict out later.parquet")["unseen_groups"], json!([fifth]));
}
