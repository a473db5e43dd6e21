use std::fs::File;
use std::sync::Arc;

use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, ListArray, RecordBatch};

use crate::project::{Project, assert_fails, texts};

/// A file of zeros that takes no disk.
fn hollow(project: &Project, name: &str, bytes: u64) {
    File::create(project.path(name)).unwrap().set_len(bytes).unwrap();
}

#[test]
fn an_image_past_a_limit_is_skipped_and_the_others_are_not() {
    let project = Project::with_photos(2);
    // The header of a grey PNG of 50,000 x 50,000 pixels, and the start of its data.
    let header = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\xc3\x50\0\0\xc3\x50\x08\0\0\0\0\x6e\xc4\x62\x16\0\0\x10\0IDAT";
    project.write("photos/vast.png", header);
    hollow(&project, "photos/heavy.jpg", 600_000_000);
    project.json("extract tiny.toml --out out");
    let reasons = project.column("out/skipped.parquet", "reason");
    assert_eq!(reasons, ["is over the limit of 512 MB", "50000 x 50000 is over the limit of 256 megapixels"]);
    assert_eq!(project.table("out/cls.parquet").num_rows(), 8);
}

#[test]
fn other_limits_refuse_the_run() {
    let project = Project::with_photos(2);
    hollow(&project, "long.toml", 11_000_000);
    hollow(&project, "long.csv", 2_000_000_000);
    let table = |rows: usize, width: usize| {
        let vectors =
            ListArray::from_iter_primitive::<Float32Type, _, _>((0..rows).map(|_| Some(vec![Some(1.0); width])));
        let labels = texts((0..rows).map(|row| (row > 0).then(|| row.to_string())));
        RecordBatch::try_from_iter([("embedding", Arc::new(vectors) as ArrayRef), ("label", labels)]).unwrap()
    };
    project.write_table("wide.parquet", table(3, 70_000));
    project.write_table("many.parquet", table(12_000, 2));
    for (arguments, expected) in [
        ("long.toml", "over the limit of 10 MB"),
        ("tiny.toml --labels long.csv", "over the limit of 1 GB"),
        ("wide.parquet", "70000 values, over the limit"),
        ("many.parquet", "11999 classes are labelled, over the limit"),
        ("tiny.toml --set classes=20000", "over the limit of 10000"),
    ] {
        assert_fails(&mut project.command(&format!("run {arguments}")), &[expected]);
    }
}
