use crate::project::{Project, assert_fails, photo};

#[test]
fn what_can_be_known_is_refused_before_any_work() {
    let project = Project::with_photos(4);
    project.write("words/notes.txt", "no pictures here");
    project.write("typo.toml", "[finetune]\nepoch = 3");
    for (i, name) in ["full/a/1", "full/b/2", "full/b/3", "full/b/4", "nested/train/a/1"].into_iter().enumerate() {
        project.write(&format!("{name}.png"), photo(0, i));
    }

    for (arguments, expected) in [
        ("nowhere", &["cannot open the source nowhere"][..]),
        ("words", &["no images in", "JPEG"]),
        ("words/notes.txt", &["a folder of images", "no `image` or `embedding` column"]),
        ("full", &["nothing is unlabelled", "split.protocol=gcd"]),
        ("nested", &["train/a/1.png", "source.label_depth"]),
        ("tiny.toml --labels lost.csv", &["cannot open the labels file lost.csv"]),
        ("typo.toml", &["typo.toml", "did you mean `finetune.epochs`"]),
        ("tiny.toml --set clases=3", &["did you mean `classes`"]),
        ("tiny.toml --set classes=17", &["classes is 17", "16 rows"]),
        ("tiny.toml --set classes=1", &["2 classes are labelled"]),
        ("tiny.toml --set finetune.views=1", &["finetune.views", "at least 2"]),
        ("tiny.toml --set finetune.first_block=3", &["blocks are 0 to 2"]),
        ("tiny.toml --set finetune.views=1000000000", &["over the limit of 1000"]),
        ("tiny.toml --set device=cuda:99", &["device=cpu"]),
        ("tiny.toml --set cache.max_size=1KB", &["cache.max_size", "finetune.method=none"]),
        ("tiny.toml --set finetune.method=none --set cluster.method=prototypes", &["needs a trained model"]),
        ("tiny.toml --set split.protocol=gcd", &["fully labelled"]),
        ("full --set split.protocol=gcd --set split.known=['c']", &["split.known names \"c\""]),
        ("tiny.toml --set backbone.model=dino", &["dino-vitb16"]),
        ("tiny.toml --set backbone.model=words", &["holds no model.safetensors"]),
        ("photos", &["cannot download timm/vit_base_patch16_224.dino", "HF_HUB_OFFLINE"]),
        ("tiny.toml --set survey.absent=quantile", &["part of SEPNet"]),
        ("tiny.toml --set source.test=official", &["no test split"]),
        ("tiny.toml --set source.test=photos/_unlabeled", &["no labels to score"]),
        ("full --set split.protocol=gcd --set split.private=1", &["universal"]),
        ("tiny.toml --out words", &["not a newkind output folder"]),
    ] {
        assert_fails(&mut project.command(&format!("run {arguments}")), expected);
        assert!(!project.path("runs").exists(), "{arguments}");
    }
}

#[test]
fn a_diverging_run_leaves_the_earlier_results_whole() {
    let project = Project::with_photos(4);
    project.json("run tiny.toml --out out");
    let before = project.results("out");
    assert_fails(
        &mut project.command("run tiny.toml --out out --set finetune.lr=1e30"),
        &["not finite", "finetune.lr"],
    );
    assert_eq!(project.results("out"), before);
    assert_eq!(project.outcomes("run tiny.toml --out out"), "fresh fresh fresh fresh fresh");
}

#[test]
fn weights_that_fail_their_checksum_are_refused() {
    let project = Project::with_photos(2);
    let snapshot = "hub/models--timm--vit_base_patch16_224.dino/snapshots/4735e392aa9f07d74d9aa296f7be800da73699df";
    for file in ["config.json", "model.safetensors"] {
        project.write(&format!("{snapshot}/{file}"), std::fs::read(project.path("model").join(file)).unwrap());
    }
    assert_fails(&mut project.command("run photos"), &["fail their checksum", "delete"]);
}

#[test]
fn a_newer_output_folder_is_refused() {
    let project = Project::with_photos(2);
    project.write("out/.newkind/state.json", r#"{"format": 99}"#);
    assert_fails(&mut project.command("run tiny.toml --out out"), &["newer newkind"]);
}
