use std::collections::{BTreeMap, BTreeSet};

use arrow_schema::DataType;

use crate::project::Project;

/// Each colour's one category among the unlabelled photos.
fn category_of_colours(project: &Project, out: &str) -> BTreeMap<String, String> {
    let column = |name| project.column(&format!("{out}/assignments.parquet"), name);
    let colour = |id: String| id.split(['/', '-']).nth(1).unwrap().to_string();
    let pairs: BTreeSet<_> = column("id").into_iter().map(colour).zip(column("category")).collect();
    assert_eq!(pairs.len(), 4, "{pairs:?}");
    pairs.into_iter().collect()
}

#[test]
fn every_method_names_the_known_colours_and_finds_the_new_ones() {
    let project = Project::with_photos(10);
    project.write("photos/_unlabeled/yellow-extra.png", crate::project::photo(3, 99));
    for overrides in [
        "seed=0",
        "cluster.method=guided",
        "cluster.method=c2p",
        "cluster.method=ward",
        "cluster.method=kmeans",
        "cluster.method=semi-kmeans",
        "cluster.method=gmm",
        "cluster.method=spectral",
        "finetune.clusterer=spectral",
        "finetune.method=none",
        "finetune.method=sepnet",
        "finetune.method=simgcd",
        "finetune.views=fresh --set finetune.epochs=3 --set cure.contrastive_weight=1",
        "cluster.rows=24 --set cluster.method=ward",
        "finetune.first_block=0 --set finetune.views=3 --set cure.tune_alignment=mlp",
        "extract.precision=int8 --set extract.fit=pad --set extract.patches=full",
        "finetune.images=24",
    ] {
        project.json(&format!("run tiny.toml --out out --set {overrides}"));
        let found: Vec<String> = category_of_colours(&project, "out").into_values().collect();
        assert_eq!(found, ["new-002", "green", "red", "new-001"], "blue, green, red and yellow under {overrides}");
    }
}

#[test]
fn the_tables_have_the_documented_columns() {
    let project = Project::with_photos(6);
    let summary = project.json("run tiny.toml");
    assert_eq!((&summary["out"], &summary["found"]["new_categories"]), (&"runs/tiny".into(), &2.into()));
    assert!(summary["metrics"]["all"].is_null());
    for (file, rows, columns) in [
        ("cls", 24, "id label embedding"),
        ("patches/part-00000", 24, "id patches"),
        ("skipped", 0, "id reason"),
        ("history", 40, "phase epoch lr loss supervised energy alignment distillation consistency entropy"),
        ("embeddings", 24, "id label embedding"),
        ("assignments", 24, "id label category is_new confidence is_outlier runner_up origin"),
        ("categories", 4, "category kind size labelled unlabelled nearest_known"),
        ("confusion", 0, "truth category count"),
        ("scored", 0, "id truth matched correct category"),
    ] {
        let table = project.table(&format!("runs/tiny/{file}.parquet"));
        let names: Vec<_> = table.schema().fields().iter().map(|field| field.name().clone()).collect();
        assert_eq!((table.num_rows(), names.join(" ")), (rows, columns.into()), "{file}");
    }
    let embeddings = project.table("runs/tiny/embeddings.parquet");
    assert_eq!(embeddings["embedding"].data_type(), &DataType::new_fixed_size_list(DataType::Float32, 48, true));
    assert_ne!(&embeddings["embedding"], &project.table("runs/tiny/cls.parquet")["embedding"]);
    assert_eq!(project.column("runs/tiny/categories.parquet", "kind"), ["known", "known", "new", "new"]);
    assert_eq!(project.column("runs/tiny/metrics.parquet", "rows_new"), ["12"]);
}

#[test]
fn the_saved_model_gives_the_saved_embeddings() {
    let project = Project::with_photos(6);
    project.json("run tiny.toml --out out --set finetune.first_block=2");
    project.json("extract tiny.toml --out again --set backbone.model=out/model");
    assert_eq!(project.table("again/cls.parquet"), project.table("out/embeddings.parquet"));
}

#[test]
fn a_labelled_row_keeps_its_label_and_our_names_avoid_the_users() {
    let project = Project::with_photos(6);
    project.write("photos/new-001/red-but-misfiled.png", crate::project::photo(0, 50));
    project.json("run tiny.toml --out out --set classes=5 --set finetune.method=none");
    let column = |name| project.column("out/assignments.parquet", name);
    for ((label, category), is_new) in column("label").into_iter().zip(column("category")).zip(column("is_new")) {
        assert!(label.is_empty() || label == category);
        assert_eq!(is_new == "true", category.starts_with("new-") && category != "new-001");
    }
}

#[test]
fn with_no_labels_every_category_is_new() {
    let project = Project::with_photos(12);
    let summary = project.json("run tiny.toml --out out --set source.label_depth=0 --set classes=auto");
    assert_eq!((&summary["found"]["new_categories"], &summary["found"]["rows_new"]), (&4.into(), &48.into()));
    assert!(category_of_colours(&project, "out").values().all(|category| category.starts_with("new-")));
}

#[test]
fn a_guess_stays_a_guess() {
    let project = Project::with_photos(6);
    let sheet =
        "id,label,origin\nred/red-0.png,red,original\nred/red-2.png,red,moved\n_unlabeled/blue-0.png,blue,guess\n";
    project.write("labels.csv", sheet);
    project.json("cluster tiny.toml --out out --labels labels.csv");
    let [origins, confidence] = ["origin", "confidence"].map(|name| project.column("out/assignments.parquet", name));
    let labelled = origins.iter().zip(confidence).filter(|(origin, _)| !origin.is_empty());
    let is_certain = BTreeMap::from_iter(labelled.map(|(origin, confidence)| (&**origin, confidence == "1.0")));
    assert_eq!(is_certain, [("guess", false), ("moved", true), ("original", true)].into());
}
