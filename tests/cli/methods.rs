use arrow_array::RecordBatch;

use crate::project::{CLASSES, Project, photo, texts};

/// A folder for each of four classes.
fn labelled(project: &Project, folder: &str, numbers: std::ops::Range<usize>) {
    numbers.for_each(|i| project.write(&format!("{folder}/{}/{i}.png", CLASSES[i % 4]), photo(i % 4, i)));
}

#[test]
fn every_method_finds_the_private_class_and_keeps_it_for_the_test_split() {
    let project = Project::empty();
    labelled(&project, "photos/train", 0..96);
    labelled(&project, "photos/test", 96..112);
    let universal = "evaluate tiny.toml --data photos/train --out out --set split.protocol=universal --set split.private=1 \
                     --set source.test=official --set finetune.method=";
    for method in ["cure", "sepnet", "sepnet --set survey.absent=quantile --set sepnet.quantile=0.6", "simgcd", "none"]
    {
        let metrics = project.json(&format!("{universal}{method}"))["metrics"].clone();
        assert_eq!(project.column("out/categories.parquet", "category"), ["blue", "green", "red", "new-001"]);
        assert_eq!(project.column("out/categories.parquet", "kind"), ["known", "known", "absent", "new"], "{method}");
        for scores in [&metrics, &metrics["test"]] {
            assert!(scores["name_accuracy"] == 1.0 && scores["ntr"] == 0.0, "{method}: {scores}");
        }
        assert_eq!(project.column("out/metrics.parquet", "test_rows_scored"), ["16"]);
    }
    // The test split changes no training.
    labelled(&project, "photos/test", 112..116);
    assert_eq!(project.outcomes(&format!("{universal}none")), "fresh fresh fresh computed");
}

/// A faint tint tells the classes apart, and the light, which varies far more, does not.
#[test]
fn training_beats_no_training_where_the_pretrained_features_mislead() {
    use rand::{RngExt, SeedableRng};
    let (project, mut rng) = (Project::empty(), rand::rngs::ChaCha8Rng::seed_from_u64(0));
    for i in 0..160 {
        let (tint, light) = ([[30, 0, 0], [0, 30, 0], [0, 0, 30], [30, 30, 0]][i % 4], rng.random_range(0..200u8));
        let image =
            image::RgbImage::from_fn(48, 40, |_, _| tint.map(|tint| light + tint + rng.random_range(0..15)).into());
        std::fs::create_dir_all(project.path(&format!("photos/{}", i % 4))).unwrap();
        image.save(project.path(&format!("photos/{}/{i}.png", i % 4))).unwrap();
    }
    let accuracy = |settings: &str| {
        let split = "--set split.protocol=gcd --set split.known=3 --set finetune.trial=false --set finetune.epochs=60";
        project.json(&format!("evaluate tiny.toml --out out {split} {settings}"))["metrics"]["all"].as_f64().unwrap()
    };
    let untrained = accuracy("--set finetune.method=none");
    for method in ["--set finetune.method=cure", "--set finetune.method=simgcd --set finetune.batch_size=32"] {
        let [trained, idle] = ["", "--set finetune.lr=1e-9"].map(|rate| accuracy(&format!("{method} {rate}")));
        assert!(
            trained > untrained.max(idle) + 0.2,
            "{method}: {trained}, where none has {untrained} and no step {idle}"
        );
    }
}

#[test]
fn no_method_reads_the_truth() {
    let project = Project::with_photos(10);
    project.json("extract tiny.toml --out first");
    let table = project.table("first/cls.parquet");
    for (name, truth) in [
        ("a", Some(texts((0..40).map(|i| Some(CLASSES[i % 4]))))),
        ("b", Some(texts((0..40).map(|i| Some(CLASSES[i / 10]))))),
        ("c", None),
    ] {
        let columns = ["id", "label", "embedding"].map(|column| (column, table[column].clone()));
        let batch = RecordBatch::try_from_iter(columns.into_iter().chain(truth.map(|truth| ("truth", truth))));
        project.write_table(&format!("{name}.parquet"), batch.unwrap());
    }
    for method in ["cure", "sepnet", "simgcd", "none"] {
        let [a, b, c] = ["a", "b", "c"].map(|name| {
            project.json("gc --all");
            project.json(&format!(
                "evaluate {name}.parquet --out {name} --set finetune.epochs=5 --set finetune.method={method}"
            ));
            project.table(&format!("{name}/assignments.parquet"))
        });
        assert!(a == b && a == c, "{method}");
    }
}

#[test]
fn categories_are_recut_without_training_and_predict_follows() {
    let project = Project::with_photos(10);
    let first = project.json("evaluate tiny.toml --out out --set classes=auto");
    assert_eq!((&first["estimate"]["classes"], &first["found"]["new_categories"]), (&4.into(), &2.into()));
    assert!(first["metrics"]["estimated_accuracy"].as_f64() > Some(0.7), "{first}");
    let coarser = "evaluate tiny.toml --out out --set classes=auto --set cluster.classes=3";
    assert_eq!(project.outcomes(coarser), "fresh fresh computed computed");
    assert_eq!(project.column("out/metrics.parquet", "new_categories"), ["1"]);
    project.json("predict out photos/_unlabeled");
    assert_eq!(
        project.column("predictions.parquet", "category"),
        project.column("out/assignments.parquet", "category")[..30]
    );
}

#[test]
fn every_shipped_pipeline_runs_on_the_tiny_model() {
    let project = Project::empty();
    labelled(&project, "photos", 0..32);
    let small = "--data photos --out out --set backbone.model=model --set device=cpu --set classes=4 --set split.known=3 \
                 --set source.test= --set finetune.first_block=1 --set finetune.epochs=1 --set cure.tune_epochs=1 \
                 --set sepnet.pretrain_epochs=1 --set extract.precision=f32";
    let files = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines")).into_iter().flatten();
    let mut count = 0;
    for file in files.filter(|file| file.file_type().is_file()) {
        let text = std::fs::read_to_string(file.path()).unwrap();
        project.write("shipped.toml", &text);
        if !file.path().parent().unwrap().ends_with("sweeps") {
            let private = if text.contains("universal") { "--set split.private=1" } else { "" };
            project.json(&format!("cluster shipped.toml {small} {private}"));
        }
        count += 1;
    }
    assert!(count > 30);
}

#[test]
fn the_names_of_files_and_folders_change_no_result() {
    let [plain, renamed] = [false, true].map(|is_renamed| {
        let project = Project::empty();
        for i in 0..48 {
            let (number, folders) = if is_renamed { (47 - i, ["b", "a"]) } else { (i, ["a", "b"]) };
            let folder = folders.get(i % 4).filter(|_| i < 24).unwrap_or(&"_unlabeled");
            project.write(&format!("photos/{folder}/{number:02}.png"), photo(i % 4, i));
        }
        // Too many categories for these colours, so that any other draw would split them otherwise.
        project
            .json("cluster tiny.toml --out out --set classes=7 --set finetune.trial=false --set finetune.batch_size=8");
        let column = |name| project.column("out/assignments.parquet", name);
        let mut rows = Vec::from_iter(column("id").into_iter().zip(column("category")));
        rows.sort_by_key(|(id, _)| id[id.len() - 6..].to_string());
        if is_renamed {
            rows.reverse();
        }
        Vec::from_iter(rows.iter().map(|row| rows.iter().position(|first| first.1 == row.1)))
    });
    assert_eq!(plain, renamed);
}

#[test]
fn a_siglip_sees_the_whole_frame_and_trains_and_predicts() {
    let project = Project::with_photos(10);
    crate::tiny_model::write_siglip(&project.path("model"));
    for method in ["cure --set finetune.first_block=1", "sepnet", "simgcd"] {
        // In `predict` an absent class competes too.
        let settings = format!("--set survey.absent=none --set finetune.epochs=3 --set finetune.method={method}");
        project.json(&format!("cluster tiny.toml --out out {settings}"));
        assert!(project.table("out/embeddings.parquet") != project.table("out/cls.parquet"), "{method}");
        project.json("predict out photos/_unlabeled");
        let stored = project.column("out/assignments.parquet", "category");
        assert_eq!(project.column("predictions.parquet", "category"), stored[..30], "{method}");
    }
    assert!(std::fs::read_to_string(project.path("out/settings.toml")).unwrap().contains("fit = \"stretch\""));
}
