//! The four stages and the report, and the [`Run`] that joins them to a source, the cache and an output folder.

mod backbones;
mod cluster;
mod context;
mod evaluate;
mod export;
mod extract;
mod feed;
mod finetune;
mod model;
mod naming;
mod plan;
mod predict;
mod report;
mod status;
mod tokens;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;

pub use cluster::Found;
use context::Context;
pub use evaluate::Metrics;
pub use export::{ExportAs, Exported, export};
pub use naming::default_output;
pub use predict::{Predicted, predict};
pub use status::{Freshness, StageStatus, Status};

use crate::config::{Auto, Settings};
use crate::dataset::Truth;
use crate::progress::Reporter;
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
    pub found: Option<Found>,
    pub metrics: Option<Metrics>,
}

/// A source under some settings, bound to an output folder.
pub struct Run {
    context: Context,
    /// Kept beside the context, so that only `evaluate`, which is handed it, can see it.
    truth: Option<Truth>,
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
        let (context, truth) = Context::open(settings, out.into(), cache, reporter)?;
        Ok(Self { context, truth })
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
            let started = Instant::now();
            if stage == Stage::Finetune {
                self.settle_classes(&mut output)?;
            }
            let is_first_work = stages.iter().all(|report| report.outcome == Outcome::Fresh);
            let outcome = self
                .update(stage, &mut output, force.contains(&stage), is_first_work)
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
            found: (last >= Stage::Cluster).then(|| Found::read(out)).transpose()?,
            metrics: (last >= Stage::Evaluate).then(|| read_json(&out.join(evaluate::METRICS))).transpose()?,
        })
    }

    /// The settings with the class count that `state` remembers for them, if it is `"auto"` and known.
    fn settings_given(&self, state: &State) -> Settings {
        let mut settings = self.settings().clone();
        if let Some((_, classes)) = state.estimate.filter(|(key, _)| *key == cluster::count_ingredients(state).key()) {
            settings.classes.settle(classes);
        }
        settings
    }

    fn settle_classes(&mut self, output: &mut Output) -> Result<()> {
        self.context.settings = self.settings_given(&output.state);
        if self.settings().classes == Auto::Auto {
            let ingredients = cluster::count_ingredients(&output.state);
            let (key, classes) = (ingredients.key(), cluster::estimate(&self.context, ingredients)?);
            self.context
                .reporter
                .note(&format!("estimated {classes} classes; if you know better, pass --set classes=N"));
            output.state.estimate = Some((key, classes));
            output.save_state()?;
            self.context.settings.classes = Auto::Is(classes);
        }
        Ok(())
    }

    /// What `stage` would be made of, given the results in `state`.
    fn ingredients(&self, stage: Stage, state: &State) -> Ingredients {
        let settings = self.settings_given(state);
        match stage {
            Stage::Extract => extract::ingredients(&self.context),
            Stage::Finetune => finetune::ingredients(&self.context, &settings),
            Stage::Cluster => cluster::ingredients(&settings, state),
            Stage::Evaluate => evaluate::ingredients(&self.context, self.truth.as_ref(), state),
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
            plan::describe(context).iter().for_each(|line| context.reporter.note(line));
        }
        let step = Step::obtain(&context.cache, self.ingredients(stage, &output.state), force, |folder| match stage {
            Stage::Extract => extract::compute(context, force, folder),
            Stage::Finetune => finetune::compute(context, force, folder),
            Stage::Cluster => cluster::compute(context, folder),
            Stage::Evaluate => evaluate::compute(context, self.truth.as_ref(), folder),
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

/// Refuses a folder that does not hold the whole result of `cluster`.
fn finished_run(run: &Path) -> Result<()> {
    let state = State::read(run).with_context(|| format!("cannot use the run in {}", run.display()))?;
    let stages = [Stage::Finetune, Stage::Cluster].map(|stage| state.stages.get(stage.name()));
    ensure!(
        stages[1].is_some() && state.is_settled(),
        "{} holds no finished run; run `newkind cluster` or `newkind run` first",
        run.display()
    );
    for name in
        stages.into_iter().flatten().flat_map(|record| record.files.keys()).filter(|name| name.starts_with("model/"))
    {
        ensure!(run.join(name).exists(), "{} lacks {name}; run it again to restore that", run.display());
    }
    Ok(())
}
