//! The command line: a thin layer over the library. Results go to stdout, and everything else to stderr.

mod arguments;
mod print;
mod progress;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use newkind::config::{Auto, ByteSize};
use newkind::{Cache, ExportAs, Reporter, Run, Settings, Silent, Stage};
use serde::Serialize;

use arguments::{Arguments, Command};
use progress::Terminal;

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let reporter: Arc<dyn Reporter> = if arguments.quiet { Arc::new(Silent) } else { Arc::new(Terminal::default()) };
    match dispatch(arguments, reporter.clone()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            reporter.end();
            let _ = writeln!(io::stderr(), "{}", print::error(&error));
            ExitCode::FAILURE
        }
    }
}

fn dispatch(Arguments { command, json, .. }: Arguments, reporter: Arc<dyn Reporter>) -> Result<()> {
    let (last, work) = match command {
        Command::Extract(work) => (Stage::Extract, work),
        Command::Finetune(work) => (Stage::Finetune, work),
        Command::Cluster(work) => (Stage::Cluster, work),
        Command::Evaluate(work) => (Stage::Evaluate, work),
        Command::Run(work) | Command::Report(work) => (Stage::Report, work),
        Command::Predict { run, source, out, set } => {
            let mut settings = Settings::for_source(source);
            for assignment in set {
                settings.set(&assignment)?;
                let is_read =
                    ["device", "source.columns.", "source.prefix"].iter().any(|key| assignment.trim().starts_with(key));
                anyhow::ensure!(
                    is_read,
                    "predict takes `{assignment}` from the run; only device and source.columns can be set"
                );
            }
            return show(
                json,
                &newkind::predict(&run, &settings, &out, &Cache::from_env()?, &*reporter)?,
                print::predicted,
            );
        }
        Command::Export { run, csv, folder, copy } => {
            let folder = folder.map(|folder| (if copy { ExportAs::Copies } else { ExportAs::Links }, folder));
            let (form, out) = folder.or(csv.map(|file| (ExportAs::Csv, file))).expect("clap requires one of the two");
            return show(json, &newkind::export(&run, form, &out, &Cache::from_env()?, &*reporter)?, print::exported);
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
    let summary = Run::open(settings, out, Cache::from_env()?, reporter)?.execute(last, &work.force)?;
    show(json, &summary, print::summary)
}

fn show<T: Serialize>(json: bool, result: &T, as_text: fn(&T) -> String) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(result)? } else { as_text(result) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
