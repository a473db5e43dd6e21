//! The Rust API, against the command.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::{ArrayRef, RecordBatch};
use newkind::{
    Assignment, Cache, Discovery, Embeddings, ErrorKind, Image, Model, Reporter, Run, Settings, Silent, Stage,
};
use rand::{RngExt, SeedableRng};

use crate::project::{Project, lists, photo, texts};

const WIDTH: usize = 24;

/// Rows of six overlapping classes. Three have labels, and one of those has no unlabelled row.
fn blobs(rows: usize) -> (Vec<f32>, Vec<Option<String>>) {
    let rng = &mut rand::rngs::ChaCha8Rng::seed_from_u64(0);
    let centres: Vec<f32> = (0..6 * WIDTH).map(|_| rng.random_range(-1.0..1.0)).collect();
    let values = (0..rows * WIDTH).map(|i| centres[i % (6 * WIDTH)] + rng.random_range(-1.5..1.5)).collect();
    let is_labelled = |row: usize| row.is_multiple_of(6) || (row % 6 < 3 && row < rows / 2);
    (values, (0..rows).map(|row| is_labelled(row).then(|| format!("class {}", row % 6))).collect())
}

fn fitted(rows: usize) -> (Embeddings, Vec<Option<String>>, Model) {
    let (values, labels) = blobs(rows);
    let embeddings = Embeddings::new(values, WIDTH).unwrap();
    let model = Discovery::new().set("device=cpu").unwrap().fit(&embeddings, &labels).unwrap();
    (embeddings, labels, model)
}

#[track_caller]
fn assert_as_in(project: &Project, table: &str, model: &Model, rows: &[Assignment]) {
    let names = texts(rows.iter().map(|row| Some(&model.categories()[row.category].name)));
    let confidence: ArrayRef =
        Arc::new(arrow_array::Float32Array::from_iter_values(rows.iter().map(|row| row.confidence)));
    let table = project.table(table);
    assert!(table["category"] == names && table["confidence"] == confidence);
}

#[test]
fn fit_and_predict_equal_the_command_bit_for_bit() {
    let (project, (values, labels)) = (Project::empty(), blobs(2500));
    let (column, names) = (lists(values, WIDTH), texts(labels));
    let (embeddings, labels) = (Embeddings::from_arrow(&column).unwrap(), newkind::labels_from_arrow(&names).unwrap());
    project.write_table("rows.parquet", RecordBatch::try_from_iter([("embedding", column), ("label", names)]).unwrap());
    for overrides in [
        "finetune.epochs=2",
        "classes=6 finetune.epochs=2 finetune.images=900 cluster.rows=1000 cluster.classes=5",
        "classes=7 finetune.epochs=1 finetune.method=sepnet sepnet.pretrain_epochs=1",
        "finetune.method=none",
        "classes=6 finetune.method=none cluster.method=kmeans seed=3",
    ] {
        let overrides = || overrides.split(' ').chain(["device=cpu"]);
        // New categories would keep the numbers of an earlier run.
        let _ = std::fs::remove_dir_all(project.path("out"));
        let said = project.json(&format!(
            "cluster rows.parquet --out out{}",
            String::from_iter(overrides().flat_map(|one| [" --set ", one]))
        ));
        let model = overrides().try_fold(Discovery::new(), Discovery::set).unwrap().fit(&embeddings, &labels).unwrap();
        assert_as_in(&project, "out/assignments.parquet", &model, model.assignments());
        assert_eq!(
            serde_json::json!([model.found(), model.estimate()]),
            serde_json::json!([said["found"], said["estimate"]])
        );
        project.json("predict out rows.parquet");
        assert_as_in(&project, "predictions.parquet", &model, &model.predict(&embeddings).unwrap());
    }
}

#[test]
fn a_saved_model_comes_back_whole_and_replaces_only_a_model() {
    let (project, (embeddings, _, model)) = (Project::empty(), fitted(120));
    (0..2).for_each(|_| model.save(project.path("saved")).unwrap());
    let loaded = Model::load(project.path("saved")).unwrap();
    assert!(loaded.assignments() == model.assignments() && loaded.categories() == model.categories());
    assert_eq!(loaded.predict(&embeddings).unwrap(), model.predict(&embeddings).unwrap());

    for mine in ["tiny.toml", "model", "model/model.safetensors"] {
        assert_eq!(
            model.save(project.path(mine)).unwrap_err().kind(),
            ErrorKind::Io(std::io::ErrorKind::AlreadyExists)
        );
        assert_eq!(Model::load(project.path(mine)).unwrap_err().kind(), ErrorKind::Input);
    }
    let bytes = model.to_bytes().unwrap();
    for at in (0..bytes.len()).step_by(97) {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1;
        assert!(Model::from_bytes(&flipped).is_err() && Model::from_bytes(&bytes[..at]).is_err());
    }
}

#[test]
fn bad_arguments_are_errors_of_their_kind() {
    let (embeddings, labels, model) = fitted(60);
    let fit = |setting: &str, labels: &[Option<String>]| {
        Discovery::new().set("device=cpu")?.set(setting)?.fit(&embeddings, labels).map(drop)
    };
    let matrix = |values: &[f32], width| Embeddings::new(values.into(), width).map(drop);
    for (outcome, kind, says) in [
        (fit("clases=3", &labels), ErrorKind::Settings, "did you mean `classes`"),
        (fit("cure.tune_alpha=2", &labels), ErrorKind::Settings, "between 0 and 1"),
        (fit("split.protocol=gcd", &labels), ErrorKind::Settings, "a run on files"),
        (fit("classes=61", &labels), ErrorKind::Input, "60 rows"),
        (fit("seed=0", &labels[1..]), ErrorKind::Input, "59 labels"),
        (fit("seed=0", &vec![Some("a".into()); 60]), ErrorKind::Input, "nothing is unlabelled"),
        (fit("finetune.lr=1e30", &labels), ErrorKind::NotFinite, "finetune.lr"),
        (fit("device=cuda:99", &labels), ErrorKind::Device, "device=cpu"),
        (matrix(&[1.0], 0), ErrorKind::Input, "0 values"),
        (matrix(&[1.0; 3], 2), ErrorKind::Input, "rows of 2"),
        (matrix(&[1.0, f32::NAN], 1), ErrorKind::Input, "row 1"),
        (matrix(&[0.0; 2], 2), ErrorKind::Input, "all zeros"),
        (Embeddings::from_arrow(&texts([Some("a")])).map(drop), ErrorKind::Input, "a list of numbers"),
        (
            Discovery::new().fit(&Embeddings::new(vec![], 4).unwrap(), &labels[..0]).map(drop),
            ErrorKind::Input,
            "0 rows",
        ),
        (model.predict(&Embeddings::new(vec![1.0], 1).unwrap()).map(drop), ErrorKind::Input, "1 values"),
        (Model::load("nowhere").map(drop), ErrorKind::Io(std::io::ErrorKind::NotFound), "nowhere"),
    ] {
        let error = outcome.expect_err(says);
        assert!(error.kind() == kind && format!("{error:#}").contains(says), "{error:?}");
    }
}

#[test]
fn a_reporter_stops_a_fit() {
    struct Impatient(AtomicUsize);
    impl Reporter for Impatient {
        fn advance(&self, units: usize) {
            self.0.fetch_add(units, Ordering::Relaxed);
        }
        fn should_stop(&self) -> bool {
            self.0.load(Ordering::Relaxed) >= 3
        }
    }
    let ((embeddings, labels, _), reporter) = (fitted(60), Arc::new(Impatient(0.into())));
    let error = Discovery::new()
        .set("device=cpu")
        .unwrap()
        .set("finetune.trial=true")
        .unwrap()
        .reporter(reporter.clone())
        .fit(&embeddings, &labels)
        .unwrap_err();
    assert_eq!((error.kind(), reporter.0.load(Ordering::Relaxed)), (ErrorKind::Stopped, 4));
}

#[test]
fn embed_and_a_run_give_the_commands_results() {
    let project = Project::with_photos(4);
    project.json("evaluate tiny.toml --out out");
    let (settings, cache) =
        (Settings::from_file(project.path("tiny.toml")).unwrap(), Cache::at(project.path("own")).unwrap());
    let file = |id: String| project.path("photos").join(id);
    let image = |(row, path): (usize, _)| {
        if row % 2 == 0 { Image::File(path) } else { Image::Bytes(std::fs::read(path).unwrap()) }
    };
    let images = project.column("out/cls.parquet", "id").into_iter().map(file).enumerate().map(image).collect();
    let embed = |images| newkind::embed(images, settings.clone(), cache.clone(), Arc::new(Silent));
    let found = embed(images).unwrap();
    assert_eq!(&lists(found.values().into(), found.width()), &project.table("out/cls.parquet")["embedding"]);
    let error = embed(vec![Image::Bytes(photo(0, 0)), Image::File(project.path("tiny.toml"))]).unwrap_err();
    assert!(error.to_string().contains("number 1") && error.to_string().contains("tiny.toml"), "{error}");

    Run::open(settings, project.path("again"), cache, Arc::new(Silent)).unwrap().execute(Stage::Evaluate, &[]).unwrap();
    assert_eq!(project.results("again"), project.results("out"));
}

#[test]
fn names_and_the_order_of_rows_change_no_partition() {
    let (values, labels) = blobs(600);
    let reversed = Vec::from_iter(values.chunks(WIDTH).rev().flatten().copied());
    let renamed = Vec::from_iter(labels.iter().rev().map(|label| Some(label.as_ref()?.replace('0', "7"))));
    for settings in ["seed=0", "finetune.epochs=2 finetune.images=300 cluster.rows=400"] {
        let discovery = settings.split(' ').chain(["device=cpu"]).try_fold(Discovery::new(), Discovery::set).unwrap();
        let fit = |values: &[f32], labels| {
            let model = discovery.fit(&Embeddings::new(values.into(), WIDTH).unwrap(), labels).unwrap();
            Vec::from_iter(model.assignments().iter().map(|row| model.categories()[row.category].name.clone()))
        };
        let back = fit(&reversed, &renamed[..]).into_iter().rev().map(|name| name.replace("class 7", "class 0"));
        assert_eq!(Vec::from_iter(back), fit(&values, &labels[..]), "{settings}");
    }
}
