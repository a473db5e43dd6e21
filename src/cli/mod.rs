//! The command line: a thin layer over the library. Results go to stdout, and everything else to stderr.

mod arguments;
mod interrupt;
mod print;
mod progress;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use serde::Serialize;

use crate::commands::{self, ExportAs, Share};
use crate::config::{Auto, ByteSize};
use crate::error::{Error, ErrorKind};
use crate::pipeline::{Run, Stage};
use crate::plan::Settings;
use crate::progress::Reporter;
use crate::store::Cache;
pub use arguments::Target;
use arguments::{Arguments, Command};
use progress::Terminal;

/// Runs the `newkind` command, and returns its exit code. `program` is the file that starts it, which Slurm's jobs are
/// to run. Unlike the rest of the library, it takes the process over: its signals, its allocator and its environment.
///
/// # Safety
/// No other thread may be running.
pub unsafe fn command(program: &Path, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    const CANDLE_SPIN: &str = "CANDLE_BARRIER_POOL_SPIN_LIMIT";
    if std::env::var_os(CANDLE_SPIN).is_none() {
        // candle's idle threads spin on the cores that our kernels want, which slows a training step by an eighth.
        // SAFETY: there is no other thread.
        unsafe { std::env::set_var(CANDLE_SPIN, "500") };
    }
    // glibc otherwise returns each layer's activations to the system, and faulting them in again costs a fifth.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: mallopt only sets the allocator's thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 20);
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
    let arguments = Arguments::parse_from(arguments);
    let reporter: Arc<dyn Reporter> = Arc::new(Terminal::new(arguments.quiet));
    interrupt::listen();
    let Err(error) = dispatch(arguments, program, reporter.clone()).map_err(Error::from) else { return 0 };
    reporter.end();
    let (message, code) = match error.kind() {
        ErrorKind::Stopped => (interrupt::SAVED.into(), interrupt::EXIT_CODE),
        _ => (print::error(&error.into()), 1),
    };
    let _ = writeln!(io::stderr(), "{message}");
    code
}

fn dispatch(Arguments { command, json, .. }: Arguments, own: &Path, reporter: Arc<dyn Reporter>) -> Result<()> {
    let (last, work) = match command {
        Command::Extract { work, shard: None } => (Stage::Extract, work),
        Command::Extract { work, shard: Some(shard) } => {
            let (settings, out) = work.target.resolve()?;
            return show(
                json,
                &Run::open(settings, out, Cache::from_env()?, reporter)?.extract_shard(shard)?,
                print::extracted,
            );
        }
        Command::Sweep(arguments) => {
            let (settings, plan, out) = arguments.resolve()?;
            return show(json, &commands::sweep(&settings, &plan, &out, &Cache::from_env()?, reporter)?, print::swept);
        }
        Command::Submit { target, shards, program, options } => {
            let ((settings, out), program) = (target.resolve()?, program.unwrap_or(own.into()));
            let submitted = commands::submit(
                settings,
                &out,
                shards.get(),
                [&program, own],
                &options,
                Cache::from_env()?,
                reporter,
            )?;
            return show(json, &submitted, print::submitted);
        }
        Command::Finetune(work) => (Stage::Finetune, work),
        Command::Cluster(work) => (Stage::Cluster, work),
        Command::Evaluate(work) => (Stage::Evaluate, work),
        Command::Run(work) | Command::Report(work) => (Stage::Report, work),
        Command::Predict { run, source, out, set, shard, merge } => {
            let share = shard.map(Share::One).or(merge.map(|count| Share::Merge(count.get()))).unwrap_or(Share::Whole);
            let mut settings = Settings::for_source(source);
            for assignment in set {
                settings.set(&assignment)?;
                let is_read = ["device", "memory.gpu", "source.columns.", "source.prefix"]
                    .iter()
                    .any(|key| assignment.trim().starts_with(key));
                anyhow::ensure!(
                    is_read,
                    "predict takes `{assignment}` from the run; only device, memory.gpu and source.columns can be set"
                );
            }
            return show(
                json,
                &commands::predict_share(&run, settings, &out, share, Cache::from_env()?, reporter)?,
                print::predicted,
            );
        }
        Command::Export { run, csv, folder, copy } => {
            let folder = folder.map(|folder| (if copy { ExportAs::Copies } else { ExportAs::Links }, folder));
            let (form, out) = folder.or(csv.map(|file| (ExportAs::Csv, file))).expect("clap requires one of the two");
            return show(json, &commands::export(&run, form, &out, &Cache::from_env()?, &*reporter)?, print::exported);
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "newkind", &mut script);
            return show(false, &String::from_utf8(script)?, String::clone);
        }
        Command::Status(target) => {
            let (settings, out) = target.resolve_for_status()?;
            let status = Run::open(settings, &out, Cache::from_env()?, reporter)?.status(&out)?;
            return show(json, &status, print::status);
        }
        Command::Gc { all, max_size } => {
            let cache = Cache::from_env()?;
            let max_size = if all { Some(ByteSize(0)) } else { max_size };
            return show(json, &cache.trim(cache.limit(max_size.map_or(Auto::Auto, Auto::Is))?)?, print::freed);
        }
    };
    if let Some(stage) = work.force.iter().find(|&&stage| stage > last) {
        anyhow::bail!(
            "this command stops at {last}, so it cannot force {stage}; use `newkind {stage}` or `newkind run`"
        );
    }
    let (settings, out) = work.target.resolve()?;
    let mut run = Run::open(settings, out, Cache::from_env()?, reporter)?;
    work.merge.map_or(Ok(()), |count| run.check_shards(count.get()))?;
    show(json, &run.execute(last, &work.force)?, print::summary)
}

fn show<T: Serialize>(json: bool, result: &T, as_text: fn(&T) -> String) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(result)? } else { as_text(result) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
