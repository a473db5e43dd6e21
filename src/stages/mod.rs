//! The four stages and the report, and the [`Run`] that joins them to a source, the cache and an output folder.

mod backbones;
mod categories;
mod classifier;
mod cluster;
mod context;
mod device;
mod evaluate;
mod export;
mod extract;
mod finetune;
mod forecast;
mod model;
mod naming;
mod patches;
mod plan;
mod predict;
mod recorder;
mod report;
mod sample;
mod shards;
mod slurm;
mod status;
mod survey;
mod sweep;
mod tokens;
mod trial;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;

pub use categories::Found;
use context::Context;
use evaluate::Answers;
pub use evaluate::{Metrics, TestScores};
pub use export::{ExportAs, Exported, export};
pub use naming::default_output;
pub use predict::{Predicted, Share, predict};
pub use shards::{Extracted, Shard};
pub use slurm::{Submitted, submit};
pub use status::{Freshness, StageStatus, Status};
pub use sweep::{Spread, Sweep, Swept, Variant, VariantScores, sweep};

use crate::cluster::survey::Count;
use crate::config::{Auto, Settings};
use crate::dataset::Dataset;
use crate::kernels::Engine;
use crate::progress::{Reporter, go_on};
use crate::store::{Cache, Digest, Ingredients, Output, State, Step, read_json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Extract,
    Finetune,
    Cluster,
    Evaluate,
    Report,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Extract, Self::Finetune, Self::Cluster, Self::Evaluate, Self::Report];

    pub fn name(self) -> &'static str {
        ["extract", "finetune", "cluster", "evaluate", "report"][self as usize]
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a stage came to be up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The output folder already held it.
    Fresh,
    Cached,
    Computed,
}

#[derive(Clone, Debug, Serialize)]
pub struct StageReport {
    pub stage: Stage,
    pub outcome: Outcome,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub out: PathBuf,
    pub rows: usize,
    /// How many rows were skipped for each reason.
    pub skipped: BTreeMap<String, usize>,
    /// Views of images that went through the frozen blocks, not having been cached.
    pub views_computed: usize,
    pub stages: Vec<StageReport>,
    /// The class count, if it was estimated.
    pub estimate: Option<Count>,
    pub found: Option<Found>,
    pub metrics: Option<Metrics>,
}

/// A source under some settings, bound to an output folder.
pub struct Run {
    context: Context,
    /// Kept beside the context, so that only `evaluate`, which is handed it, can see it.
    answers: Answers,
}

impl Run {
    /// Lists the source, finds the model and settles each `"auto"`. Whatever can be refused without long work is
    /// refused here, and nothing is written to `out`.
    pub fn open(
        settings: Settings,
        out: impl Into<PathBuf>,
        cache: Cache,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Self> {
        crate::kernels::reuse_freed_buffers();
        let (mut context, truth) = Context::open(settings, out.into(), cache, reporter)?;
        let test = Dataset::open_test(&mut context.settings.source, &context.cache, &*context.reporter)?;
        ensure!(
            test.as_ref().is_none_or(|test| test.0.kind == context.dataset.kind),
            "the source holds {}, and source.test must too",
            context.noun()
        );
        Ok(Self { context, answers: Answers { truth, test } })
    }

    /// The settings with each `"auto"` that has been settled so far.
    pub fn settings(&self) -> &Settings {
        &self.context.settings
    }

    /// Brings every stage up to `last` up to date. Those in `force` are computed afresh.
    pub fn execute(&mut self, last: Stage, force: &[Stage]) -> Result<Summary> {
        let mut output = Output::open(&self.context.out)?;
        if output.state.chosen != self.context.chosen || output.state.stages.is_empty() {
            (output.state.chosen, output.state.source) =
                (self.context.chosen.clone(), self.settings().source.path.clone());
            output.save_state()?;
        }
        let mut stages = Vec::<StageReport>::new();
        for stage in Stage::ALL.into_iter().filter(|&stage| stage <= last) {
            go_on(&*self.context.reporter)?;
            let started = Instant::now();
            if stage == Stage::Finetune {
                self.settle_classes(&mut output).map_err(Engine::advise)?;
            }
            let is_first_work = stages.iter().all(|report| report.outcome == Outcome::Fresh);
            let outcome = self
                .update(stage, &mut output, force.contains(&stage), is_first_work)
                .map_err(Engine::advise)
                .with_context(|| format!("{stage} failed"))?;
            stages.push(StageReport { stage, outcome, seconds: started.elapsed().as_secs_f64() });
        }
        let (context, out) = (&self.context, &self.context.out);
        if stages.iter().any(|report| report.outcome == Outcome::Computed) {
            context.cache.trim(context.settings.cache.max_size.settled().0)?;
        }
        Ok(Summary {
            out: out.clone(),
            rows: context.dataset.labels.len(),
            skipped: extract::skipped_reasons(out)?,
            views_computed: context.views_computed.swap(0, Ordering::Relaxed),
            stages,
            estimate: self
                .estimate(&output.state)
                .filter(|count| Some(count.classes) == self.settings().classes.given()),
            found: (last >= Stage::Cluster).then(|| Found::read(out)).transpose()?,
            metrics: (last >= Stage::Evaluate).then(|| read_json(&out.join(evaluate::METRICS))).transpose()?,
        })
    }

    /// The estimate of the class count that `state` remembers for this run.
    fn estimate(&self, state: &State) -> Option<Count> {
        let (key, [classes, low, high]) = state.estimate?;
        (key == survey::count_ingredients(&self.context).key()).then_some(Count { classes, low, high })
    }

    /// The settings with that estimate, if the count is `"auto"` and there is one.
    fn settings_given(&self, state: &State) -> Settings {
        let mut settings = self.settings().clone();
        if let Some(count) = self.estimate(state) {
            settings.classes.settle(count.classes);
        }
        settings
    }

    fn settle_classes(&mut self, output: &mut Output) -> Result<()> {
        if self.settings_given(&output.state).classes == Auto::Auto {
            let Count { classes, low, high } = survey::count(&self.context)?;
            self.context.reporter.note(&format!(
                "estimated {classes} classes ({low} to {high}); if you know better, pass --set classes=N"
            ));
            output.state.estimate = Some((survey::count_ingredients(&self.context).key(), [classes, low, high]));
            output.save_state()?;
        }
        self.context.settings = self.settings_given(&output.state);
        Ok(())
    }

    /// What `stage` would be made of, given the results in `state`.
    fn ingredients(&self, stage: Stage, state: &State) -> Ingredients {
        let settings = self.settings_given(state);
        match stage {
            Stage::Extract => extract::ingredients(&self.context),
            Stage::Finetune => finetune::ingredients(&self.context, &settings),
            Stage::Cluster => cluster::ingredients(&settings, state),
            Stage::Evaluate => evaluate::ingredients(&self.context, &self.answers, state),
            Stage::Report => report::ingredients(&self.context, state),
        }
    }

    /// Why the folder's result for `stage` will not do. `None` if it has none.
    fn faults(&self, stage: Stage, state: &State, folder: &Path) -> Option<Vec<String>> {
        let record = state.stages.get(stage.name())?;
        let (ingredients, memo) = (self.ingredients(stage, state), self.context.cache.memo(&folder.join(stage.name())));
        if ingredients != record.ingredients {
            let changes = ingredients.changes_since(&record.ingredients);
            return Some(if changes.is_empty() { vec!["its settings changed".into()] } else { changes });
        }
        let faults = record.files.iter().filter_map(|(name, digest)| match memo.digest(&folder.join(name)) {
            Ok(found) => (found != *digest).then(|| format!("{name} was edited")),
            Err(_) => Some(format!("{name} is missing")),
        });
        let faults = faults.collect();
        memo.save();
        Some(faults)
    }

    fn update(&self, stage: Stage, output: &mut Output, force: bool, announce: bool) -> Result<Outcome> {
        let context = &self.context;
        let faults = self.faults(stage, &output.state, &context.out);
        match &faults {
            Some(faults) if faults.is_empty() && !force => return Ok(Outcome::Fresh),
            Some(faults) if !faults.is_empty() => {
                context.reporter.note(&format!("{stage} is stale: {}", faults.join("; ")))
            }
            _ => {}
        }
        if announce && stage <= Stage::Finetune {
            forecast::announce(context)?;
        }
        let step = Step::obtain(&context.cache, self.ingredients(stage, &output.state), force, |folder| match stage {
            Stage::Extract => extract::compute(context, force, folder),
            Stage::Finetune => finetune::compute(context, force, folder),
            Stage::Cluster => cluster::compute(context, folder),
            Stage::Evaluate => evaluate::compute(context, &self.answers, folder),
            Stage::Report => report::compute(context, folder),
        })?;

        let mut after = output.state.clone();
        after.stages.insert(stage.name().into(), step.record.clone());
        let still_holds = |later: &Stage| {
            after.stages.get(later.name()).is_some_and(|old| old.ingredients == self.ingredients(*later, &after))
        };
        let stale: Vec<&str> =
            Stage::ALL.into_iter().filter(|&later| later > stage).skip_while(still_holds).map(Stage::name).collect();
        output.state.source = context.settings.source.path.clone();
        output.publish(stage.name(), &step, &stale, &self.settings_given(&after).to_toml()?)?;
        Ok(if step.computed { Outcome::Computed } else { Outcome::Cached })
    }
}

/// The digest of some of the files that `stage` has published.
fn published(state: &State, stage: Stage, files: &[&str]) -> Digest {
    let record = state.stages.get(stage.name());
    Digest::of_value(&files.iter().map(|name| record?.files.get(*name)).collect::<Vec<_>>())
}

/// Refuses a folder that does not hold the whole result of `cluster`, and returns the digest of its model.
fn finished_run(run: &Path, cache: &Cache) -> Result<Digest> {
    let state = State::read(run).with_context(|| format!("cannot use the run in {}", run.display()))?;
    let stages = [Stage::Finetune, Stage::Cluster].map(|stage| state.stages.get(stage.name()));
    ensure!(
        stages[1].is_some() && state.is_settled(),
        "{} holds no finished run; run `newkind cluster` or `newkind run` first",
        run.display()
    );
    let model: Vec<_> = stages
        .into_iter()
        .flatten()
        .flat_map(|record| &record.files)
        .filter(|file| file.0.starts_with("model/"))
        .collect();
    for (name, digest) in &model {
        ensure!(run.join(name).exists(), "{} lacks {name}; run it again to restore that", run.display());
        ensure!(
            cache.digest(&run.join(name))? == **digest,
            "{name} in {} is damaged; run it again to restore that",
            run.display()
        );
    }
    Ok(Digest::of_value(&model))
}
