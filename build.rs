//! Hashes the code behind each cached step, so that editing a loss never returns the old result.

use std::error::Error;

use walkdir::WalkDir;

const STEPS: [(&str, &[&str]); 5] = [
    ("CUDA", &["kernels/cuda"]),
    (
        "FINETUNE",
        &[
            "methods",
            "vit",
            "cluster",
            "kernels",
            "stages/finetune.rs",
            "stages/backbones.rs",
            "tokens",
            "stages/trial.rs",
            "stages/sample.rs",
            "stages/survey.rs",
        ],
    ),
    (
        "CLUSTER",
        &[
            "cluster",
            "kernels",
            "stages/cluster.rs",
            "stages/categories.rs",
            "stages/model.rs",
            "stages/sample.rs",
            "stages/survey.rs",
        ],
    ),
    ("EVALUATE", &["metrics", "cluster/matching.rs", "stages/evaluate.rs", "stages/classifier.rs"]),
    ("REPORT", &["report", "cluster/neighbours.rs", "stages/report.rs"]),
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
