//! Submitting a run to Slurm: an array of extraction shards, and one job after it for the merge and the other stages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Run;
use crate::config::Settings;
use crate::progress::Reporter;
use crate::store::{Cache, Digest, MARKER, Output, write_atomically};

#[derive(Clone, Debug, Serialize)]
pub struct Submitted {
    pub out: PathBuf,
    /// Slurm's ids.
    pub array_job: String,
    pub final_job: String,
}

/// `path` as one word of a shell command.
fn quoted(path: &Path) -> Result<String> {
    let path = std::path::absolute(path)?;
    Ok(format!("'{}'", path.to_str().context("Slurm needs paths in UTF-8")?.replace('\'', r"'\''")))
}

/// Submits `command`, and returns the job's id. Later options win.
fn sbatch(out: &Path, options: &[&[String]], command: &str) -> Result<String> {
    let mut sbatch = Command::new("sbatch");
    sbatch.args(["--parsable", "--requeue", "--open-mode=append"]).args(options.concat());
    let answer = sbatch.arg("--chdir").arg(std::path::absolute(out)?).args(["--wrap", command]).output();
    let answer = answer.context("cannot run sbatch; submit from a Slurm login node")?;
    ensure!(answer.status.success(), "sbatch refused the job: {}", String::from_utf8_lossy(&answer.stderr).trim());
    Ok(String::from_utf8_lossy(&answer.stdout).trim().split(';').next().unwrap_or_default().into())
}

/// The source, the cache, `out` and `program`, which is newkind's own, must be at the same paths on every node.
/// `options` go to `sbatch` for both jobs.
pub fn submit(
    mut settings: Settings,
    out: &Path,
    shards: usize,
    (program, options): (&Path, &[String]),
    cache: Cache,
    reporter: Arc<dyn Reporter>,
) -> Result<Submitted> {
    ensure!(shards > 0, "it takes at least one shard");
    settings.check()?;
    // This refuses a bad run now, and leaves the weights and the files' hashes for the nodes. They settle each "auto".
    let here = Settings { device: Settings::default().device, extract: Default::default(), ..settings.clone() };
    let run = Run::open(here, out, cache.clone(), reporter)?;
    (settings.source, settings.backbone) = (run.settings().source.clone(), run.settings().backbone.clone());
    drop(Output::open(out)?);
    let text = settings.to_toml()?;
    let file = out.join(MARKER).join(format!("submitted-{}.toml", Digest::of(text.as_bytes()).short()));
    write_atomically(&file, text.as_bytes())?;

    let (newkind, target) = (format!("NEWKIND_CACHE={} {}", quoted(cache.root())?, quoted(program)?), quoted(&file)?);
    let own = |options: &[&str]| options.iter().map(|option| option.to_string()).collect::<Vec<_>>();
    let array = own(&["--job-name=newkind-extract", "--output=slurm-%A_%a.log", &format!("--array=0-{}", shards - 1)]);
    let extract = format!("{newkind} extract {target} --out . --shard \"$SLURM_ARRAY_TASK_ID/{shards}\"");
    let array_job = sbatch(out, &[&array, options], &extract)?;
    let after = own(&["--job-name=newkind", "--output=slurm-%j.log", "--kill-on-invalid-dep=yes"]);
    let dependency = [format!("--dependency=afterok:{array_job}")];
    let final_job =
        sbatch(out, &[&after, options, &dependency], &format!("{newkind} run {target} --out . --merge {shards}"))?;
    Ok(Submitted { out: out.into(), array_job, final_job })
}
