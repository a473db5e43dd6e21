//! Bringing the stages up to date, from the cache where it can be done.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

use super::cluster::Cluster;
use super::evaluate::{Answers, Evaluate, Metrics};
use super::extract::Extract;
use super::files::{METRICS, SKIPPED, read_found, read_skipped};
use super::finetune::{Finetune, Untrained};
use super::forecast::Forecast;
use super::renumber::renumbered;
use super::report::Report;
use super::source::Source;
use super::stage::{Earlier, Inputs, Stage};
use super::survey::Surveyed;
use crate::config::Auto;
use crate::discover::Found;
use crate::discover::lineage::Changes;
use crate::error::{Error, ErrorKind};
use crate::kernels::Engine;
use crate::methods::MethodName;
use crate::plan::{Plan, Settings};
use crate::progress::go_on;
use crate::store::{Digest, Ingredients, Output, State, Step, read_json};
use crate::survey::{Count, Survey};
use crate::tokens::Tools;

/// How a stage came to be up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The output folder already held it.
    Fresh,
    /// The cache held it.
    Cached,
    /// It was worked out.
    Computed,
}

/// What one stage did.
#[derive(Clone, Debug, Serialize)]
pub struct StageReport {
    /// Which one.
    pub stage: Stage,
    /// How it came to be up to date.
    pub outcome: Outcome,
    /// How long that took.
    pub seconds: f64,
}

/// What a run did and found.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The output folder.
    pub out: PathBuf,
    /// How many rows the source has.
    pub rows: usize,
    /// How many rows were skipped for each reason.
    pub skipped: BTreeMap<String, usize>,
    /// Views of images that went through the frozen blocks, not having been cached.
    pub views_computed: usize,
    /// Each stage that was asked for.
    pub stages: Vec<StageReport>,
    /// The class count, if it was estimated.
    pub estimate: Option<Count>,
    /// From `cluster` on.
    pub found: Option<Found>,
    /// Since the folder's earlier run, if `cluster` has just replaced one.
    pub changes: Option<Changes>,
    /// From `evaluate` on.
    pub metrics: Option<Metrics>,
}

/// A source under some settings, bound to an output folder.
pub struct Run {
    pub(super) settings: Settings,
    /// The same before any `"auto"` was settled, as TOML.
    pub(super) asked: String,
    pub(crate) plan: Plan,
    /// Of a GPU's bank.
    pub(super) bits: Option<usize>,
    pub(crate) source: Source,
    /// Only `evaluate` is handed these.
    pub(super) answers: Answers,
    pub(super) out: PathBuf,
    /// What `"auto"` took from the machine, for the folder to keep.
    pub(super) chosen: (Digest, Vec<String>),
    pub(super) survey: OnceLock<Survey>,
    pub(crate) tools: Tools,
}

/// A stage's key, and its work.
type Task<'a> = (Ingredients, Box<dyn FnOnce(&Tools, bool, &Path) -> Result<()> + 'a>);

fn task<'a, I: Inputs + 'a>(stage: Stage, inputs: I) -> Task<'a> {
    let key = Ingredients::of(stage.name()).with(&inputs).code(I::CODE);
    (key, Box::new(move |tools, force, folder| inputs.compute(tools, force, folder)))
}

impl Run {
    /// The settings with each `"auto"` that has been settled so far.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Brings every stage up to `last` up to date. Those in `force` are computed afresh.
    pub fn execute(&mut self, last: Stage, force: &[Stage]) -> Result<Summary, Error> {
        let mut output = Output::open(&self.out)?;
        let before = output.state.clone();
        (output.state.chosen, output.state.asked) = (Some(self.chosen.clone()), Some(self.asked.clone()));
        (output.state.source, output.state.home) =
            (self.settings.source.path.clone(), self.out.canonicalize().map_err(anyhow::Error::from)?);
        if output.state != before {
            output.save_state()?;
        }
        let result = self.advance(last, force, &mut output).map_err(Error::from);
        let has_failed = result.as_ref().is_err_and(|error| error.kind() != ErrorKind::Stopped);
        if has_failed && !before.stages.is_empty() && output.state.stages == before.stages {
            // The folder still holds its earlier run, and goes on standing for that.
            output.state = before;
            let _ = output.save_state();
        }
        result
    }

    fn advance(&mut self, last: Stage, force: &[Stage], output: &mut Output) -> Result<Summary> {
        let (mut stages, mut changes) = (Vec::<StageReport>::new(), None);
        for stage in Stage::ALL.into_iter().filter(|&stage| stage <= last) {
            go_on(&*self.tools.reporter)?;
            let started = Instant::now();
            if stage == Stage::Finetune {
                self.settle_classes(output).map_err(Engine::advise)?;
            }
            let is_first_work = stages.iter().all(|report| report.outcome == Outcome::Fresh);
            let outcome = self.update(stage, output, force.contains(&stage), is_first_work).map_err(Engine::advise);
            let (outcome, changed) = outcome.with_context(|| format!("{stage} failed"))?;
            changes = changes.or(changed);
            stages.push(StageReport { stage, outcome, seconds: started.elapsed().as_secs_f64() });
        }
        // Their paths may have moved.
        if Stage::ALL
            .into_iter()
            .all(|stage| !output.state.stages.contains_key(stage.name()) || self.holds(stage, &output.state))
        {
            output.restate(&self.settings_text(&output.state)?)?;
        }
        if stages.iter().any(|report| report.outcome == Outcome::Computed) {
            self.tools.cache.trim(self.tools.cache_size.0)?;
        }
        Ok(Summary {
            out: self.out.clone(),
            rows: self.source.dataset.labels.len(),
            skipped: read_skipped(&self.out)?,
            views_computed: self.views_computed(),
            stages,
            estimate: self.estimate(&output.state).filter(|_| self.plan.classes.is_none()),
            found: (last >= Stage::Cluster).then(|| read_found(&self.out)).transpose()?,
            changes,
            metrics: (last >= Stage::Evaluate).then(|| read_json(&self.out.join(METRICS))).transpose()?,
        })
    }

    /// Since this was last asked.
    pub(crate) fn views_computed(&self) -> usize {
        self.source.images(&self.tools).map_or(0, |images| images.model.computed.swap(0, Ordering::Relaxed))
    }

    pub(crate) fn forecast(&self) -> Forecast<'_> {
        let (model, patches) = (&self.settings.backbone.model, self.settings.extract.patches);
        Forecast { source: &self.source, plan: &self.plan, tools: &self.tools, model, patches, bits: self.bits }
    }

    fn surveyed(&self, state: &State) -> Surveyed<'_> {
        let extracted = Earlier::than(Stage::Finetune, state, &self.out);
        Surveyed { source: &self.source, extracted, rule: self.plan.absent, survey: &self.survey }
    }

    /// The estimate of the class count that `state` remembers for this run.
    fn estimate(&self, state: &State) -> Option<Count> {
        let (key, [classes, low, high]) = state.estimate?;
        (key == self.surveyed(state).count_ingredients(self.plan.estimator).key()).then_some(Count {
            classes,
            low,
            high,
        })
    }

    /// The count that was given, or else that estimate.
    fn classes(&self, state: &State) -> Option<usize> {
        self.plan.classes.or_else(|| Some(self.estimate(state)?.classes))
    }

    fn settle_classes(&mut self, output: &mut Output) -> Result<()> {
        let (surveyed, estimator) = (self.surveyed(&output.state), self.plan.estimator);
        let readable = self.source.readable(&surveyed.extracted)?;
        let skipped = self.source.dataset.labels.len() - readable.rows.len();
        let when = format!(" once the {skipped} in {} are left out", self.out.join(SKIPPED).display());
        self.settings.check_labels(&readable.labels, if skipped > 0 { &when } else { "" })?;
        if self.classes(&output.state).is_none() {
            let count = surveyed.count(estimator, &self.tools)?;
            self.tools.reporter.note(&format!("{count}; if you know better, pass --set classes=N"));
            output.state.estimate =
                Some((surveyed.count_ingredients(estimator).key(), [count.classes, count.low, count.high]));
            output.save_state()?;
        }
        self.settings.classes = self.classes(&output.state).map_or(Auto::Auto, Auto::Is);
        Ok(())
    }

    /// What `stage` would be made of, given the results in `state`. None while it waits for the class count.
    pub(crate) fn task(&self, stage: Stage, state: &State) -> Option<Task<'_>> {
        let (Self { source, plan, settings, .. }, earlier) = (self, Earlier::than(stage, state, &self.out));
        let (surveyed, grouping, is_trained) = (self.surveyed(state), &plan.grouping, plan.training.is_some());
        Some(match (stage, &plan.training) {
            (Stage::Extract, _) => {
                task(stage, Extract { source, patches: settings.extract.patches, keep: &plan.drawn })
            }
            (Stage::Finetune, None) => task(stage, Untrained { source, extracted: earlier, method: MethodName::None }),
            (Stage::Finetune, Some(training)) => {
                task(stage, Finetune { surveyed, training, classes: self.classes(state)?, bits: self.bits })
            }
            (Stage::Cluster, _) => {
                let origins = Digest::of_value(&source.dataset.provenance);
                task(stage, Cluster { surveyed, earlier, grouping, classes: self.classes(state)?, is_trained, origins })
            }
            (Stage::Evaluate, _) => task(stage, Evaluate { source, earlier, answers: &self.answers }),
            (Stage::Report, _) => {
                let title = settings.source.path.file_name().unwrap_or_default().to_string_lossy().into();
                task(
                    stage,
                    Report {
                        source,
                        earlier,
                        title,
                        protocol: settings.split.protocol,
                        estimate: self.estimate(state),
                    },
                )
            }
        })
    }

    /// Whether `state` has a result for `stage` that is made of what this run would make it of.
    fn holds(&self, stage: Stage, state: &State) -> bool {
        state.stages.get(stage.name()).zip(self.task(stage, state)).is_some_and(|(old, now)| old.ingredients == now.0)
    }

    fn settings_text(&self, state: &State) -> Result<String> {
        Ok(Settings { classes: self.classes(state).map_or(Auto::Auto, Auto::Is), ..self.settings.clone() }.to_toml()?)
    }

    /// Why the result for `stage` in `folder` will not do. `None` if it has none.
    pub(crate) fn faults(&self, stage: Stage, state: &State, folder: &Path) -> Option<Vec<String>> {
        let record = state.stages.get(stage.name())?;
        let Some((ingredients, _)) = self.task(stage, state) else {
            return Some(vec!["the class count has yet to be estimated".into()]);
        };
        if ingredients != record.ingredients {
            let changes = ingredients.changes_since(&record.ingredients);
            return Some(if changes.is_empty() { vec!["its settings changed".into()] } else { changes });
        }
        let memo = self.tools.cache.memo(&folder.join(stage.name()));
        let faults = record.files.iter().filter_map(|(name, digest)| match memo.digest(&folder.join(name)) {
            Ok(found) => (found != *digest).then(|| format!("{name} was edited")),
            Err(_) => Some(format!("{name} is missing")),
        });
        let faults = faults.collect();
        memo.save();
        Some(faults)
    }

    fn update(
        &self,
        stage: Stage,
        output: &mut Output,
        force: bool,
        announce: bool,
    ) -> Result<(Outcome, Option<Changes>)> {
        match self.faults(stage, &output.state, &self.out).as_deref() {
            Some([]) if !force => return Ok((Outcome::Fresh, None)),
            Some(faults @ [_, ..]) => self.tools.reporter.note(&format!("{stage} is stale: {}", faults.join("; "))),
            _ => {}
        }
        if announce && stage <= Stage::Finetune {
            self.forecast().announce(&self.out)?;
        }
        let (key, compute) = self.task(stage, &output.state).context("the class count is not known")?;
        let step = Step::obtain(&self.tools.cache, key, force, |folder| compute(&self.tools, force, folder))?;
        let (step, changes) = match stage {
            Stage::Cluster => renumbered(step, output, &self.tools.cache)?,
            _ => (step, None),
        };

        let mut after = output.state.clone();
        after.stages.insert(stage.name().into(), step.record.clone());
        let later = Stage::ALL.into_iter().filter(|&later| later > stage);
        let stale: Vec<&str> = later.skip_while(|&later| self.holds(later, &after)).map(Stage::name).collect();
        output.publish(stage.name(), &step, &stale, &self.settings_text(&after)?)?;
        Ok((if step.computed { Outcome::Computed } else { Outcome::Cached }, changes))
    }
}
