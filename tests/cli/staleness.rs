//! After any one change, a folder and a cache that hold earlier work give what empty ones give.

use std::fs;

use toml::Value;

use crate::project::{CLASSES, Project, photo, succeed};

const QUICK: &str = "--set finetune.epochs=2 --set split.protocol=gcd --set source.label_depth=1";

/// Another value for each setting that is neither a number nor a switch, or that one more would break.
const OTHERS: &[(&str, &str)] = &[
    ("backbone.model", "other-model"),
    ("cache.max_size", "3GB"),
    ("cluster.classes", "3"),
    ("cluster.method", "ward"),
    ("cluster.rows", "20"),
    ("cure.adjustment", "logits"),
    ("cure.energy_form", "sum"),
    ("cure.tune_alignment", "mlp"),
    ("cure.tune_prototypes", "random"),
    ("extract.fit", "pad"),
    ("extract.patches", "full"),
    ("extract.precision", "int8"),
    ("finetune.clusterer", "kmeans"),
    ("finetune.images", "20"),
    ("finetune.method", "none"),
    ("memory.bits", "8"),
    ("memory.gpu", "1GB"),
    ("memory.host", "1GB"),
    ("sepnet.peb_on", "cls"),
    ("sepnet.update", "never"),
    ("source.label_depth", "2"),
    ("source.labels", "labels.csv"),
    ("source.path", "photos/blue"),
    ("source.prefix", "b"),
    ("source.test", "photos"),
    ("split.known", "3"),
    ("split.private", "1 --set split.protocol=universal"),
    ("split.protocol", "universal"),
    ("survey.absent", "none"),
    ("survey.count", "dtc --set classes=auto"),
];

fn leaves(name: &str, value: Value) -> Vec<(String, Value)> {
    let Value::Table(table) = value else { return vec![(name.trim_start_matches('.').into(), value)] };
    table.into_iter().flat_map(|(key, value)| leaves(&format!("{name}.{key}"), value)).collect()
}

#[track_caller]
fn assert_warm_is_cold(project: &Project, arguments: &str) {
    // Both follow the same earlier run, for the numbers of their new categories.
    project.copy_in(&project.path("warm"), "cold/out");
    project.json(&format!("run {arguments} --out warm"));
    let all = ["extract", "finetune", "cluster", "evaluate", "report"].map(|stage| format!("--force={stage}"));
    let mut cold = project.command(&format!("run {arguments} --out cold/out"));
    succeed(cold.args(all).env("NEWKIND_CACHE", project.path("cold/cache")));
    assert_eq!(project.results("warm"), project.results("cold/out"), "{arguments}");
    fs::remove_dir_all(project.path("cold")).unwrap();
}

/// Changes each of the settings for which `is_tried` holds, and returns how many that is.
fn change_each(base: &str, is_tried: impl Fn(&str) -> bool) -> usize {
    let project = Project::empty();
    let name = |i: usize| format!("{}/{}/{i}.png", CLASSES[i % 4], CLASSES[i / 8]);
    (0..32).for_each(|i| project.write(&format!("photos/{}", name(i)), photo(i % 4, i)));
    project.write(
        "labels.csv",
        (0..32).fold("id,label\n".to_string(), |text, i| format!("{text}{},{}\n", name(i), i / 8)),
    );
    crate::tiny_model::write(&project.path("other-model"), true);
    let base = format!("tiny.toml {QUICK} {base}");
    project.json(&format!("run {base} --out warm"));
    let settings: toml::Table = fs::read_to_string(project.path("warm/settings.toml")).unwrap().parse().unwrap();
    let mut settings = leaves("", settings.into());
    settings.retain(|(key, _)| is_tried(key));
    for (key, value) in &settings {
        let other = match (OTHERS.iter().find(|other| other.0 == key), value) {
            (Some((_, other)), _) => other.to_string(),
            (_, Value::Integer(number)) => (number + 1).to_string(),
            (_, Value::Float(number)) => (0.6 * number + 0.1).to_string(),
            (_, Value::Boolean(is_on)) => (!is_on).to_string(),
            _ => panic!("OTHERS needs another value than {value} for {key}"),
        };
        let fewer =
            if ["source.path", "source.prefix"].contains(&&**key) { "--set source.label_depth=leaf" } else { "" };
        assert_warm_is_cold(&project, &format!("{base} {fewer} --set {key}={other}"));
    }
    settings.len()
}

#[test]
fn each_setting_of_cure_and_of_all_methods() {
    // The columns are changed below, and another device has tests of its own.
    let is_elsewhere =
        |key: &str| ["sepnet.", "simgcd.", "source.columns.", "device"].iter().any(|start| key.starts_with(start));
    assert!(change_each("--set finetune.first_block=1 --set cure.tune_epochs=1", |key| !is_elsewhere(key)) > 40);
}

#[test]
fn each_setting_of_the_other_methods() {
    let sepnet = "--set finetune.method=sepnet --set sepnet.pretrain_epochs=1 --set survey.absent=quantile";
    assert!(change_each(sepnet, |key| key.starts_with("sepnet.")) > 5);
    assert!(change_each("--set finetune.method=simgcd", |key| key.starts_with("simgcd.")) > 1);
}

#[test]
fn each_input() {
    let project = Project::with_photos(6);
    let arguments = "tiny.toml --set finetune.epochs=2 --set source.test=test";
    (0..4).for_each(|class| project.write(&format!("test/{}/0.png", CLASSES[class]), photo(class, 90)));
    let rename = |from: &str, to: &str| fs::rename(project.path(from), project.path(to)).unwrap();
    let sheet = |origin: &str, truth: &str| {
        let row = |class: usize, i: usize| format!("{0}/{0}-{i}.png,{0},{origin},\n", CLASSES[class]);
        let rows = [row(0, 2), row(0, 4), row(1, 2), row(1, 4)].concat();
        project.write("photos/metadata.csv", format!("id,label,origin,truth\n{rows}_unlabeled/red-1.png,,,{truth}\n"));
    };
    let changes: [&dyn Fn(); 14] = [
        &|| {},
        &|| project.write("photos/red/red-0.png", photo(2, 70)),
        &|| project.write("photos/more.png", photo(4, 0)),
        &|| project.write("photos/more.png", "broken"),
        &|| rename("photos/more.png", "photos/_more.png"),
        &|| rename("photos/_unlabeled/red-3.png", "photos/red/red-3.png"),
        &|| fs::remove_file(project.path("photos/_unlabeled/blue-0.png")).unwrap(),
        &|| project.write("test/red/0.png", photo(1, 91)),
        &|| rename("test/blue", "test/sky"),
        &|| project.write("model/config.json", r#"{"num_attention_heads": 2}"#),
        &|| crate::tiny_model::write(&project.path("model"), true),
        &|| sheet("original", "red"),
        &|| sheet("guess", "red"),
        &|| sheet("guess", "green"),
    ];
    for change in changes {
        change();
        assert_warm_is_cold(&project, arguments);
    }
}

#[test]
fn each_column_and_a_labels_origin() {
    use crate::project::{lists, texts};
    let project = Project::empty();
    // The labelled rows of the second class lie apart from its others, as a category's most typical rows do.
    let centre = |row: usize| if row % 8 == 1 { 4 } else { row % 4 };
    let points = |shift: usize| {
        let value = |i: usize| f32::from(u8::from(i % 8 == centre(i / 8 + shift))) + 0.1 * ((i * i) as f32).sin();
        lists((0..8 * 160).map(value).collect(), 8)
    };
    let named = |name: &dyn Fn(usize) -> Option<String>| texts((0..160).map(name));
    let photos = |shift: usize| arrow_array::BinaryArray::from_iter_values((0..160).map(|i| photo((i + shift) % 4, i)));
    let table = arrow_array::RecordBatch::try_from_iter([
        ("id", named(&|i| Some(i.to_string()))),
        ("other_id", named(&|i| Some(format!("row {i}")))),
        ("embedding", points(0)),
        ("other_embedding", points(1)),
        ("other_image", std::sync::Arc::new(photos(0)) as _),
        ("label", named(&|i| (i % 8 < 2).then(|| CLASSES[i % 4].into()))),
        ("other_label", named(&|i| (i % 8 > 5).then(|| CLASSES[i % 4].into()))),
        ("truth", named(&|i| Some(CLASSES[i % 4].into()))),
        ("other_truth", named(&|i| Some(CLASSES[i / 40].into()))),
    ]);
    project.write_table("photos/t.parquet", table.unwrap());
    let base = "tiny.toml --set finetune.method=none";
    assert_warm_is_cold(&project, base);
    for column in ["id", "embedding", "image", "label", "truth"] {
        assert_warm_is_cold(&project, &format!("{base} --set source.columns.{column}=other_{column}"));
    }
    let absent = ["original", "guess"].map(|origin| {
        let rows = (0..160).filter(|i| i % 8 < 2).map(|i| format!("{i},{},{origin}\n", CLASSES[i % 4]));
        project.write("labels.csv", format!("id,label,origin\n{}", String::from_iter(rows)));
        assert_warm_is_cold(&project, &format!("{base} --labels labels.csv"));
        project.column("warm/metrics.parquet", "absent_classes").concat()
    });
    assert_eq!(absent, ["1", "0"]);
}
