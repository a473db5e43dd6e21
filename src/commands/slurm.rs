//! Submitting a run to Slurm: an array of extraction shards, and one job after it for the merge and the other stages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::config::{Auto, ByteSize, DeviceChoice};
use crate::pipeline::Run;
use crate::plan::Settings;
use crate::progress::Reporter;
use crate::store::{Cache, Digest, MARKER, Output, write_atomically};

/// What Slurm allows in an array unless a site says otherwise.
const MOST_TASKS: usize = 1000;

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

/// Whether some options for `sbatch` give a job a GPU.
fn ask_for_gpus(options: &[String]) -> bool {
    let is_named = |option: &String| option.starts_with("--gpus") || option.starts_with("-G");
    let resources = options.join("=");
    let is_resource = resources.split("--gres=").skip(1).any(|list| list.split(',').any(|one| one.starts_with("gpu")));
    is_resource || options.iter().any(is_named)
}

/// The source, the cache, `out` and `program` must be at the same paths on every node. That is a build of newkind, and
/// need not be one that could start here, as our `own` can. `options` go to `sbatch` for both jobs.
pub fn submit(
    mut settings: Settings,
    out: &Path,
    shards: usize,
    [program, own]: [&Path; 2],
    options: &[String],
    cache: Cache,
    reporter: Arc<dyn Reporter>,
) -> Result<Submitted> {
    ensure!(shards > 0, "it takes at least one shard");
    if shards > MOST_TASKS {
        reporter.note(&format!("submitting {MOST_TASKS} shards, the most that Slurm takes; the results are the same"));
    }
    let shards = shards.min(MOST_TASKS);
    settings.check()?;
    if ask_for_gpus(options) {
        // A job must fail, and not fall back on the CPU for the rest of its allocation.
        settings.device.settle(DeviceChoice::Cuda(0));
    }
    let on_gpu = matches!(settings.device, Auto::Is(DeviceChoice::Cuda(_)));
    let found = program.canonicalize().with_context(|| format!("cannot find the program {}", program.display()))?;
    ensure!(
        !on_gpu || cfg!(feature = "cuda") || found != own.canonicalize()?,
        "the jobs ask for a GPU, and this newkind was built without CUDA; use `make submit`, which builds one for the \
         nodes too, or name that build with --program"
    );
    // This refuses a bad run now, and leaves the weights and the files' hashes for the nodes. They settle each "auto".
    let mut here = Settings { device: Auto::Is(DeviceChoice::Cpu), extract: Default::default(), ..settings.clone() };
    if on_gpu {
        // A GPU's bank takes no room in the cache.
        here.cache.max_size = Auto::Is(ByteSize(1 << 60));
    }
    let run = Run::open(here, out, cache.clone(), reporter)?;
    (settings.source, settings.backbone) = (run.settings().source.clone(), run.settings().backbone.clone());
    drop(Output::open(out)?);
    let text = settings.to_toml()?;
    let file = out.join(MARKER).join(format!("submitted-{}.toml", Digest::of(text.as_bytes()).short()));
    write_atomically(&file, text.as_bytes())?;

    let (newkind, target) = (format!("NEWKIND_CACHE={} {}", quoted(cache.root())?, quoted(program)?), quoted(&file)?);
    let listed = |options: &[&str]| options.iter().map(|option| option.to_string()).collect::<Vec<_>>();
    let array =
        listed(&["--job-name=newkind-extract", "--output=slurm-%A_%a.log", &format!("--array=0-{}", shards - 1)]);
    let extract = format!("{newkind} extract {target} --out . --shard \"$SLURM_ARRAY_TASK_ID/{shards}\"");
    let array_job = sbatch(out, &[&array, options], &extract)?;
    let after = listed(&["--job-name=newkind", "--output=slurm-%j.log", "--kill-on-invalid-dep=yes"]);
    let dependency = [format!("--dependency=afterok:{array_job}")];
    let merge = format!("{newkind} run {target} --out . --merge {shards}");
    let final_job = sbatch(out, &[&after, options, &dependency], &merge).with_context(|| {
        format!(
            "the shards are queued as job {array_job}, but the job after them is not; cancel them with `scancel \
             {array_job}`, or submit again when they are done, which keeps their work"
        )
    })?;
    Ok(Submitted { out: out.into(), array_job, final_job })
}
