//! The arguments, and the settings and output folder that they name.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};

use crate::commands::{Shard, Sweep, default_output};
use crate::config::ByteSize;
use crate::error::Error;
use crate::pipeline::Stage;
use crate::plan::Settings;
use crate::store::State;

/// Names unlabelled images after known classes, or groups them into new categories.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `newkind run ./photos`: a folder for each known class, and the rest in _unlabeled/."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print no progress or notes
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run all four stages and write the report
    Run(Work),
    /// Embed every image with the pretrained model
    Extract {
        #[command(flatten)]
        work: Work,
        /// Only put part I of N, counted from 0, in the cache
        #[arg(long, value_name = "I/N", conflicts_with_all = ["merge", "force"])]
        shard: Option<Shard>,
    },
    /// Train, after whatever is missing before it
    Finetune(Work),
    /// Give every image a category, after whatever is missing before it
    Cluster(Work),
    /// Score the categories, after whatever is missing before it
    Evaluate(Work),
    /// Write report.html, after whatever is missing before it
    Report(Work),
    /// Sort new images or embeddings into a finished run's categories
    Predict {
        /// The run's output folder
        run: PathBuf,
        /// An image, a folder of images, or a table
        source: PathBuf,
        #[arg(long, value_name = "FILE", default_value = "predictions.parquet")]
        out: PathBuf,
        /// Set `device` or `source.columns`; the preprocessing is the run's own
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<String>,
        /// Only predict part I of N, counted from 0
        #[arg(long, value_name = "I/N", conflicts_with = "merge")]
        shard: Option<Shard>,
        /// Join N finished shards into the table
        #[arg(long, value_name = "N")]
        merge: Option<NonZeroUsize>,
    },
    /// Run a grid of settings and seeds through evaluate, and tabulate the scores
    Sweep(SweepArguments),
    /// Submit a run to Slurm: an array of extraction shards, then the other stages
    Submit {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "N")]
        shards: NonZeroUsize,
        /// The build of newkind that the jobs run, such as one with CUDA; by default this one
        #[arg(long, value_name = "PATH")]
        program: Option<PathBuf>,
        /// Options for sbatch, as in -- --gpus=1 --cpus-per-task=16 --mem=64G
        #[arg(last = true, value_name = "SBATCH OPTIONS")]
        options: Vec<String>,
    },
    /// Write a finished run's categories as a CSV file or as folders, replacing nothing
    Export {
        /// The run's output folder
        run: PathBuf,
        /// The CSV file to write
        #[arg(long, value_name = "FILE", required_unless_present = "folder", conflicts_with = "folder")]
        csv: Option<PathBuf>,
        /// The folder to fill with a sub-folder of links for each category
        #[arg(long, value_name = "FOLDER")]
        folder: Option<PathBuf>,
        /// Copy the images instead of linking to them
        #[arg(long, conflicts_with = "csv")]
        copy: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Show the classes, and which stages are fresh or stale and why
    Status(Target),
    /// Shrink the cache, least recently used banks first; output folders stay whole
    Gc {
        /// Remove everything that no run is using
        #[arg(long, conflicts_with = "max_size")]
        all: bool,
        /// The size to shrink to, such as 10GB [default: a quarter of the free disk]
        #[arg(long, value_name = "SIZE")]
        max_size: Option<ByteSize>,
    },
}

#[derive(Args)]
pub struct Work {
    #[command(flatten)]
    pub target: Target,
    /// Compute a stage again although it is cached
    #[arg(long, value_name = "STAGE", value_delimiter = ',')]
    pub force: Vec<Stage>,
    /// First check that N shards of extract have left no image out
    #[arg(long, value_name = "N")]
    pub merge: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct SweepArguments {
    #[command(flatten)]
    target: Target,
    /// A file of variants, such as pipelines/sweeps/cure-table-3.toml
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Values to try, as in finetune.clusterer=ward,kmeans
    #[arg(long, value_name = "KEY=A,B")]
    grid: Vec<String>,
    /// The seeds, as in 0,1,2
    #[arg(long, value_delimiter = ',')]
    seeds: Vec<u32>,
}

impl SweepArguments {
    pub fn resolve(self) -> Result<(Settings, Sweep, PathBuf)> {
        let (settings, name) = self.target.settings_and_name()?;
        let mut plan = self.plan.as_deref().map_or(Ok(Sweep::default()), Sweep::from_file)?;
        self.grid.iter().try_for_each(|axis| plan.add_axis(axis))?;
        plan.set.extend(self.target.set.iter().cloned());
        if !self.seeds.is_empty() {
            plan.seeds = self.seeds;
        }
        let title =
            self.plan.as_deref().and_then(Path::file_stem).map_or("sweep".into(), |stem| stem.to_string_lossy());
        let overrides = [&self.target.set[..], &self.grid].concat();
        let usual = || default_output(&format!("{name}_{title}"), &overrides, &settings.source.path);
        let out = self.target.out.clone().unwrap_or_else(usual);
        Ok((settings, plan, out))
    }
}

/// A source or a pipeline with some overrides, as the command takes them.
#[derive(Args, Clone, Debug, Default)]
pub struct Target {
    /// A folder of images, a table, a pipeline (.toml), or the output folder of a run to go on with
    #[arg(value_name = "SOURCE|PIPELINE|RUN", required_unless_present = "data")]
    pub input: Option<PathBuf>,
    /// The source, in place of the pipeline's
    #[arg(long, value_name = "SOURCE")]
    pub data: Option<PathBuf>,
    /// A CSV, JSON Lines or Parquet file or a workbook with the columns file_name and label, in place of folder names
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// The output folder [default: runs/NAME, with the overrides in the name]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// Override a setting, as in classes=12
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

/// `pipelines/cure/cub.toml` is `cure-cub`, a run's `settings.toml` is named for its folder, and `.` for itself.
fn name_of(path: &Path) -> String {
    let mut path = path.canonicalize().unwrap_or_else(|_| path.into());
    if path.ends_with("settings.toml") {
        path.pop();
    } else if path.is_file() {
        path.set_extension("");
    }
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    match &parts[..] {
        [.., top, method, name] if top == "pipelines" => format!("{method}-{name}"),
        _ => path.file_name().map_or("run".into(), |name| name.to_string_lossy().into()),
    }
}

impl Target {
    /// The input, if it is a run's folder.
    fn run(&self) -> Option<&PathBuf> {
        self.input.as_ref().filter(|input| State::is_in(input))
    }

    fn settings_and_name(&self) -> Result<(Settings, String)> {
        let input = self.input.as_ref().or(self.data.as_ref()).context("there is no source")?;
        let is_pipeline = input.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        anyhow::ensure!(
            is_pipeline || self.run().is_some() || self.input.is_none() || self.data.is_none(),
            "there are two sources; --data goes with a pipeline (.toml)"
        );
        let mut settings = match self.run() {
            Some(folder) => Settings::of_run(folder)?,
            None if is_pipeline => Settings::from_file(input)?,
            None => Settings::for_source(input),
        };
        settings.source.path = self.data.clone().unwrap_or(settings.source.path);
        settings.source.labels = self.labels.clone().unwrap_or(settings.source.labels);
        self.set.iter().try_for_each(|assignment| settings.set(assignment))?;
        Ok((
            settings,
            [Some(input), self.labels.as_ref()]
                .into_iter()
                .flatten()
                .map(|path| name_of(path))
                .collect::<Vec<_>>()
                .join("_"),
        ))
    }

    /// The settings, and the output folder.
    pub fn resolve(&self) -> Result<(Settings, PathBuf), Error> {
        let (settings, name) = self.settings_and_name()?;
        let usual = || default_output(&name, &self.set, &settings.source.path);
        let out = self.out.as_ref().or(self.run()).cloned().unwrap_or_else(usual);
        Ok((settings, out))
    }

    /// Overrides that have not been run are compared with the run that lacks the last of them.
    pub(super) fn resolve_for_status(self) -> Result<(Settings, PathBuf)> {
        let ((settings, own), (_, name)) = (self.resolve()?, self.settings_and_name()?);
        let earlier =
            (0..self.set.len()).rev().map(|count| default_output(&name, &self.set[..count], &settings.source.path));
        let nearest = earlier.filter(|_| self.out.is_none() && !own.exists()).find(|out| out.exists());
        Ok((settings, nearest.unwrap_or(own)))
    }
}
