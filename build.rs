//! Hashes the code behind each cached step, so that editing a loss never returns the old result.

use std::error::Error;

use walkdir::WalkDir;

const STEPS: [(&str, &[&str]); 5] = [
    ("CUDA", &["kernels/cuda"]),
    (
        "FINETUNE",
        &[
            "pipeline/finetune.rs",
            "pipeline/survey.rs",
            "discover",
            "methods",
            "survey",
            "tokens",
            "vit",
            "cluster",
            "dataset/view.rs",
            "kernels",
        ],
    ),
    (
        "CLUSTER",
        &["pipeline/cluster.rs", "pipeline/survey.rs", "pipeline/files.rs", "discover", "survey", "cluster", "kernels"],
    ),
    ("EVALUATE", &["pipeline/evaluate.rs", "pipeline/classify.rs", "metrics", "cluster/matching.rs"]),
    ("REPORT", &["pipeline/report.rs", "report", "cluster/neighbours.rs"]),
];

fn main() -> Result<(), Box<dyn Error>> {
    for (step, paths) in STEPS {
        let mut hasher = blake3::Hasher::new();
        for path in paths {
            println!("cargo::rerun-if-changed=src/{path}");
            for file in WalkDir::new(format!("src/{path}")).sort_by_file_name() {
                let file = file?;
                if ["rs", "cu", "cuh", "js", "css", "html"]
                    .iter()
                    .any(|ending| file.path().extension() == Some(ending.as_ref()))
                {
                    hasher.update(&std::fs::read(file.path())?);
                }
            }
        }
        println!("cargo::rustc-env=NEWKIND_{step}_CODE={}", hasher.finalize());
    }
    Ok(())
}
