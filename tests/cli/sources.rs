use std::sync::Arc;

use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, BinaryArray, Int64Array, ListArray, RecordBatch, StructArray};
use arrow_schema::DataType;

use crate::project::{CLASSES, Project, assert_fails, photo, texts};

#[test]
fn unreadable_files_are_skipped_and_litter_is_ignored() {
    let project = Project::with_photos(6);
    project.write("photos/red/cut.png", &photo(0, 50)[..900]);
    project.write("photos/empty.jpg", "");
    project.write("photos/page.jpg", "<html>");
    project.write("photos/misnamed.dat", photo(2, 51));
    for litter in [
        ".hidden/a.png",
        "red/._red-0.png",
        "__MACOSX/red/a.png",
        "$Recycle.Bin/a.png",
        "#recycle/a.png",
        "red/notes.txt",
    ] {
        project.write(&format!("photos/{litter}"), if litter.ends_with("png") { photo(0, 52) } else { b"text".into() });
    }
    project.write("photos/red/red-0.NEF", photo(0, 53));
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", project.path("photos/red/loop")).unwrap();
    // The output lies inside the source, and is not read as part of it.
    assert_eq!(project.json("run tiny.toml --out photos/out")["skipped"]["the file is empty"], 1);
    assert_eq!(project.outcomes("run tiny.toml --out photos/out"), "fresh fresh fresh fresh fresh");
    assert_eq!(project.column("photos/out/skipped.parquet", "id"), ["empty.jpg", "page.jpg", "red/cut.png"]);
    assert_eq!(project.column("photos/out/skipped.parquet", "reason")[0], "the file is empty");
    let ids = project.column("photos/out/assignments.parquet", "id");
    assert!(ids.len() == 25 && ids.contains(&"misnamed.dat".into()));
}

#[test]
fn the_gcd_split_hides_labels_and_scores_against_them() {
    let project = Project::empty();
    (0..40).for_each(|i| project.write(&format!("photos/{}/{i}.png", CLASSES[i % 4]), photo(i % 4, i)));
    let metrics = project.json("run tiny.toml --out out --set split.protocol=gcd")["metrics"].clone();
    assert_eq!(metrics["rows_scored"], 30);
    assert!(
        ["all", "old", "new", "h_score", "h_score_3", "name_accuracy", "ari"].iter().all(|name| metrics[name] == 1.0),
        "{metrics}"
    );
    assert!(project.column("out/cls.parquet", "label").iter().all(|label| ["", "blue", "green"].contains(&&**label)));
}

/// Rows `rows` of a table in the Hugging Face layout. Row `i` is of class `i % 4`.
fn hub_table(rows: std::ops::Range<usize>, truth: Option<fn(usize) -> usize>) -> RecordBatch {
    let bytes: ArrayRef = Arc::new(BinaryArray::from_iter_values(rows.clone().map(|i| photo(i % 4, i))));
    let image =
        StructArray::try_from(vec![("bytes", bytes), ("path", texts(rows.clone().map(|_| Some("same.png"))))]).unwrap();
    let label = Int64Array::from_iter_values(rows.clone().map(|i| if i % 8 < 2 { i as i64 % 4 } else { -1 }));
    let truth = truth.map(|truth| ("truth", texts(rows.map(|i| Some(CLASSES[truth(i)])))));
    let mut batch = RecordBatch::try_from_iter(
        [("image", Arc::new(image) as ArrayRef), ("label", Arc::new(label))].into_iter().chain(truth),
    )
    .unwrap();
    let features = serde_json::json!({"info": {"features": {"label": {"names": CLASSES}}}});
    batch.schema_metadata_mut().insert("huggingface".to_string(), features.to_string());
    batch
}

#[test]
fn hub_tables_are_read_and_only_scores_depend_on_the_truth() {
    let run = |truth| {
        let project = Project::empty();
        project.write_table("photos/train-0.parquet", hub_table(0..20, truth));
        project.write_table("photos/train-1.parquet", hub_table(20..40, truth));
        let all = project.json("run tiny.toml --out out --set classes=auto")["metrics"]["name_accuracy"].as_f64();
        (all, project.table("out/assignments.parquet"), project)
    };
    let [(right, first, project), (wrong, second, _), (absent, third, _)] =
        [Some((|i| i % 4) as fn(_) -> _), Some(|i| i / 10), None].map(run);
    assert!(right > Some(0.9) && wrong < Some(0.7) && absent.is_none());
    assert!(first == second && first == third);
    assert_eq!(project.column("out/assignments.parquet", "id")[21], "train-1.parquet:1");
    assert_eq!(project.column("out/assignments.parquet", "label")[..3], ["red", "green", ""]);

    project.write_table("photos/test-0.parquet", hub_table(40..44, None));
    assert_fails(&mut project.command("run tiny.toml"), &["splits", "source.prefix=train"]);
    assert_eq!(project.json("extract tiny.toml --set source.prefix=train")["rows"], 40);
}

#[test]
fn embeddings_need_no_model_and_bad_rows_are_named() {
    let project = Project::empty();
    let vector = |i: usize| match i {
        60 => vec![f64::NAN; 6],
        61 => vec![0.0; 6],
        62 => vec![1.0; 5],
        _ => (0..6).map(|j| 9.0 * f64::from(j == i % 4) + ((7 * i + j) as f64).sin()).collect(),
    };
    let table = |id: fn(i64) -> i64| {
        let vectors =
            ListArray::from_iter_primitive::<Float64Type, _, _>((0..63).map(|i| Some(vector(i).into_iter().map(Some))));
        let (labels, truth) = (
            texts((0..63).map(|i| (i % 8 < 2).then_some(CLASSES[i % 4]))),
            texts((0..63).map(|i| Some(CLASSES[i % 4]))),
        );
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values((0..63).map(id)));
        RecordBatch::try_from_iter([("id", ids), ("dino", Arc::new(vectors)), ("Label", labels), ("truth", truth)])
            .unwrap()
    };
    project.write_table("e.parquet", table(|i| i));
    assert_fails(&mut project.command("run e.parquet"), &["source.columns.embedding", "dino"]);
    let arguments = "run e.parquet --out out --set classes=4 --set source.columns.embedding=dino";
    assert_eq!(project.json(arguments)["metrics"]["all"], 1.0);
    assert_eq!(project.column("out/skipped.parquet", "id"), ["60", "61", "62"]);
    assert_eq!(project.table("out/assignments.parquet")["id"].data_type(), &DataType::Int64);
    assert_eq!(project.json("run out/cls.parquet --set classes=4")["found"]["new_categories"], 2);

    project.write_table("e.parquet", table(|i| i % 50));
    assert_fails(&mut project.command(arguments), &["rows 0 and 50 both have the id"]);
}

#[test]
#[cfg(target_os = "linux")]
fn class_folders_whose_names_are_not_utf_8_stay_apart() {
    use std::os::unix::ffi::OsStrExt;
    let project = Project::with_photos(2);
    for (from, to) in [("red", b"caf\xe8"), ("green", b"caf\xe9")] {
        let photos = project.path("photos");
        std::fs::rename(photos.join(from), photos.join(std::ffi::OsStr::from_bytes(to))).unwrap();
    }
    assert_eq!(project.json("status tiny.toml")["classes"], serde_json::json!([["caf%E8", 1], ["caf%E9", 1]]));
}
