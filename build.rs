//! Hashes the code behind each cached step, so that editing a loss or a crop never returns the old result.
//!
//! A step's hash is of all of `src/` but the parts that are listed as having no bearing on it, so a new file counts.

use std::error::Error;
use std::path::Path;

use walkdir::WalkDir;

/// The GPU's kernels have a hash of their own, which only a GPU's keys hold.
const CUDA: &str = "kernels/cuda";
const FRONTS: &[&str] = &["api", "cli", "commands", "lib.rs", "main.rs", "vit/download.rs", "vit/hub.rs", CUDA];
/// In order. Each step is spared the parts that are named for a later one.
const STEPS: [(&str, &[&str]); 6] = [
    ("TOKENS", &[]),
    ("EXTRACT", &["pipeline", "plan", "config", "store", "dataset"]),
    ("FINETUNE", &["pipeline/finetune.rs", "pipeline/survey.rs", "discover", "methods", "survey", "cluster"]),
    ("CLUSTER", &["pipeline/cluster.rs"]),
    ("EVALUATE", &["pipeline/evaluate.rs", "pipeline/classify.rs", "metrics"]),
    ("REPORT", &["pipeline/report.rs", "report"]),
];
/// Of a folder that is named above, what bears on the tokens all the same.
const PIXELS: &[&str] = &["dataset/decode", "dataset/view.rs"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    let mut files = Vec::new();
    for file in WalkDir::new("src").sort_by_file_name() {
        let path = file?.into_path();
        let is_code =
            ["rs", "cu", "cuh", "js", "css", "html"].iter().any(|ending| path.extension() == Some(ending.as_ref()));
        if is_code && !["tests.rs", "testing.rs"].iter().any(|name| path.ends_with(name)) {
            files.push((path.strip_prefix("src")?.to_owned(), std::fs::read(&path)?));
        }
    }
    let is_in = |path: &Path, parts: &[&str]| parts.iter().any(|part| path.starts_with(part));
    let announce = |step: &str, counts: &dyn Fn(&Path) -> bool| {
        let mut hasher = blake3::Hasher::new();
        // A build that reads HEIC skips fewer files.
        hasher.update(&[u8::from(step != "TOKENS" && std::env::var_os("CARGO_FEATURE_HEIF").is_some())]);
        for (_, code) in files.iter().filter(|(path, _)| counts(path)) {
            hasher.update(code);
        }
        println!("cargo::rustc-env=NEWKIND_{step}_CODE={}", hasher.finalize());
    };
    announce("CUDA", &|path| is_in(path, &[CUDA]));
    for (place, (step, _)) in STEPS.into_iter().enumerate() {
        let is_later = |path: &Path| STEPS[place + 1..].iter().any(|(_, parts)| is_in(path, parts));
        announce(step, &|path| is_in(path, PIXELS) || !(is_in(path, FRONTS) || is_later(path)));
    }
    Ok(())
}
