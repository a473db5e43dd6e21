//! A person's files, planted wherever a command writes or deletes.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};

use crate::project::{Project, assert_fails, texts};

const KEY: &str = "0123456789abcdef0123456789abcdef";

fn files(project: &Project, folder: &str) -> Vec<String> {
    let entries = walkdir::WalkDir::new(project.path(folder)).into_iter().flatten();
    let name = |entry: walkdir::DirEntry| entry.path().strip_prefix(project.path("")).unwrap().display().to_string();
    entries.filter(|entry| entry.file_type().is_file()).map(name).collect()
}

/// Puts a text of its own at `name`, and returns that.
fn plant(project: &Project, name: &str, round: usize) -> Vec<u8> {
    let _ = fs::remove_file(project.path(name));
    let text = format!("# my own {name}, round {round}");
    project.write(name, &text);
    text.into()
}

#[test]
fn whatever_a_person_changes_in_a_runs_folder_is_kept_and_nothing_else_piles_up() {
    let project = Project::with_photos(4);
    let run = |seed: usize| project.json(&format!("run tiny.toml --out out --set finetune.epochs=1 --set seed={seed}"));
    (0..3).for_each(|seed| drop(run(seed)));
    let mut places = files(&project, "out");
    places.retain(|name| !name.contains(".newkind"));
    assert!(places.contains(&"out/previous/settings.toml".into()) && !places.concat().contains("kept"), "{places:?}");

    let mut planted = Vec::new();
    for round in 0..2 {
        planted.extend(places.iter().map(|name| plant(&project, name, round)));
        (0..3).for_each(|seed| drop(run(seed)));
    }
    // In the way of a stage that has not run, with no result to retire.
    project.json("extract tiny.toml --out early");
    planted.extend(
        ["early/settings.toml", "early/metrics.json", "early/model/input.json"].map(|name| plant(&project, name, 0)),
    );
    (0..3).for_each(|seed| drop(project.json(&format!("run tiny.toml --out early --set seed={seed}"))));

    let found: HashSet<_> = files(&project, "").iter().map(|name| fs::read(project.path(name)).unwrap()).collect();
    for text in planted {
        assert!(found.contains(&text), "{} is lost", String::from_utf8_lossy(&text));
    }
}

#[test]
fn a_cache_among_other_files_takes_none_of_them() {
    let project = Project::with_photos(4);
    let mut places = Vec::from(["cache/settings.toml", "cache/locks/mine", "cache/digests/mine"].map(String::from));
    let areas = ["banks", "checkpoints", "features", "steps"].map(|area| format!("cache/{area}"));
    for area in &areas {
        let names = ["checkpoint", "record.json", "files/a", ".unfinished-a", &format!("{KEY}.pack")];
        places.extend(names.map(|name| format!("{area}/{KEY}/{name}")));
    }
    places.iter().for_each(|name| drop(plant(&project, name, 0)));
    project.json("run tiny.toml --out out");
    // Inside newkind's own entries too.
    for entry in areas.iter().flat_map(|area| fs::read_dir(project.path(area)).unwrap()).flatten() {
        places.push(entry.path().strip_prefix(project.path("")).unwrap().join("notes.txt").display().to_string());
        plant(&project, places.last().unwrap(), 0);
    }
    project.json("run tiny.toml --out out --force extract,finetune,cluster");
    project.json("run tiny.toml --out out --set finetune.method=none --set cache.max_size=1KB");
    assert_eq!(project.json("gc --all")["remaining_bytes"], 0);
    assert_fails(&mut project.command("run tiny.toml --out cache"), &["not a newkind output folder"]);

    for name in &places {
        assert_eq!(fs::read_to_string(project.path(name)).ok(), Some(format!("# my own {name}, round 0")));
    }
    assert!(areas.iter().flat_map(|area| files(&project, area)).all(|name| places.contains(&name)));
}

#[test]
fn a_table_is_replaced_only_while_it_is_as_newkind_wrote_it() {
    let project = Project::with_photos(4);
    project.json("run tiny.toml --out out");
    let mut mine = project.table("out/cls.parquet");
    let flags: ArrayRef = Arc::new(BooleanArray::from(vec![false; 16]));
    mine = RecordBatch::try_from_iter([("id", mine["id"].clone()), ("is_outlier", flags)]).unwrap();
    project.write_table("mine.parquet", mine.clone());
    assert_fails(&mut project.command("predict out photos --out mine.parquet"), &["not a table of predictions"]);
    assert_eq!(project.table("mine.parquet"), mine);

    // A column is added, and the file's metadata is carried over.
    let annotate = |name: &str| {
        let table = project.table(name);
        let schema = table.schema();
        let columns = schema.fields().iter().map(|field| field.name().as_str()).zip(table.columns().to_vec());
        let notes = ("notes", texts(vec![Some("mine"); table.num_rows()]));
        let file =
            parquet::file::reader::SerializedFileReader::new(fs::File::open(project.path(name)).unwrap()).unwrap();
        let carried = parquet::file::reader::FileReader::metadata(&file).file_metadata().key_value_metadata().cloned();
        let properties = parquet::file::properties::WriterProperties::builder().set_key_value_metadata(carried).build();
        let edited = RecordBatch::try_from_iter(columns.chain([notes])).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), edited.schema(), Some(properties)).unwrap();
        writer.write(&edited).unwrap();
        let bytes = writer.into_inner().unwrap();
        project.write(name, &bytes);
        bytes
    };
    for (share, name) in [("", "predictions.parquet"), ("--shard 0/2", "predictions.shards/shard-0-of-2.parquet")] {
        let predict = format!("predict out photos {share}");
        (0..2).for_each(|_| drop(project.json(&predict)));
        let edited = annotate(name);
        assert_fails(&mut project.command(&predict), &["not a table of predictions"]);
        assert_eq!(fs::read(project.path(name)).unwrap(), edited);
    }
    let sweep = || drop(project.json("sweep tiny.toml --out swept --seeds 0"));
    (0..2).for_each(|_| sweep());
    let edited = annotate("swept/sweep.parquet");
    (0..2).for_each(|_| sweep());
    assert_eq!(fs::read(project.path("swept/sweep.kept-1.parquet")).unwrap(), edited);
    assert!(!project.path("swept/sweep.kept-2.parquet").exists());
}

#[test]
#[cfg(unix)]
fn every_output_can_be_read_by_whoever_can_read_a_new_file() {
    use std::os::unix::fs::PermissionsExt;
    let project = Project::with_photos(4);
    project.json("run tiny.toml --out out");
    let readers = |name: &str| project.path(name).metadata().unwrap().permissions().mode() & 0o444;
    for name in files(&project, "out") {
        assert_eq!(readers(&name), readers("tiny.toml"), "{name}");
    }
}
