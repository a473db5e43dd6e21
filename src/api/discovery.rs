//! Fitting a model to embeddings in memory: the steps of the pipeline, with no file and no cache.

use std::sync::Arc;

use anyhow::Result;

use super::{Embeddings, Model};
use crate::cluster::{Labels, Rows};
use crate::dataset::{Kind, clean};
use crate::discover::survey::{absent, rehearse};
use crate::discover::{Assigning, Classifier, Learning, Learnt, Points, Subject};
use crate::error::{Error, require};
use crate::kernels::Engine;
use crate::plan::{Settings, Shape};
use crate::progress::{Reporter, Silent, go_on};

/// How to discover categories. It gives what the command gives for a table of the same rows.
#[derive(Clone)]
pub struct Discovery {
    settings: Settings,
    reporter: Arc<dyn Reporter>,
}

impl Default for Discovery {
    fn default() -> Self {
        Self::from(Settings::default())
    }
}

impl From<Settings> for Discovery {
    fn from(settings: Settings) -> Self {
        Self { settings, reporter: Arc::new(Silent) }
    }
}

impl Discovery {
    /// With the default settings, and reporting nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// With one `key=value`, as for [`Settings::set`].
    pub fn set(mut self, assignment: &str) -> Result<Self, Error> {
        self.settings.set(assignment).map(|()| self)
    }

    /// With a reporter to follow the work, and to stop it.
    pub fn reporter(self, reporter: Arc<dyn Reporter>) -> Self {
        Self { reporter, ..self }
    }

    /// Gives every row a category. `labels` has each row's class name, or `None`.
    pub fn fit(&self, embeddings: &Embeddings, labels: &[Option<impl AsRef<str>>]) -> Result<Model, Error> {
        let rows = embeddings.rows.len();
        require!(labels.len() == rows, Input, "there are {rows} embeddings and {} labels", labels.len());
        let cleaned = labels.iter().map(|label| clean(label.as_ref().map(AsRef::as_ref), false));
        let (labels, names) = Labels::named(cleaned, |row| &embeddings.digests[row].0);
        Ok(self.fit_rows(&embeddings.rows, labels, &names).map_err(Engine::advise)?)
    }

    fn fit_rows(&self, points: &Rows, mut labels: Labels, names: &[String]) -> Result<Model> {
        let (mut settings, reporter) = (self.settings.clone(), &*self.reporter);
        settings.check()?;
        let hides_labels = settings.split != Default::default();
        require!(
            !hides_labels,
            Settings,
            "split.* is for a run on files; in memory, leave out the labels to be hidden"
        );
        settings.check_labels(&labels, "")?;
        let machine = &settings.machine(None, None, reporter);
        machine.device()?;
        let plan = settings.resolve(&labels, &[], Shape::Embeddings, machine.on_cpu())?;

        labels.absent = absent(points, &labels, plan.absent)?;
        go_on(reporter)?;
        let (mut survey, mut estimate) = (None, None);
        let classes = match plan.classes {
            Some(classes) => classes,
            None => {
                let count = survey.insert(rehearse(points, &labels, machine, reporter)?).count(plan.estimator)?;
                reporter.note(&count.to_string());
                settings.classes.settle(estimate.insert(count).classes)
            }
        };

        let learn = |plan| Learning {
            points,
            labels: &labels,
            guesses: &[],
            classes,
            plan,
            subject: Subject::Embeddings,
            machine,
            checkpoints: None,
            reporter,
        };
        let (adapter, trained, trial) = match plan.training.as_ref().map(|plan| learn(plan).run()).transpose()? {
            Some((Learnt::Adapter(adapter), trained, trial)) => (Some(adapter), Some(trained), trial),
            _ => (None, None, None),
        };
        go_on(reporter)?;
        let mut adapted = Rows { values: Vec::new(), width: adapter.as_ref().map_or(1, |adapter| adapter.map.width) };
        if let Some(adapter) = &adapter {
            points.scan(&Vec::from_iter(0..points.len()), &mut |_, batch| {
                adapted.values.extend(adapter.apply(&batch).values);
                Ok(())
            })?;
            require!(adapted.is_finite(), NotFinite, "the trained model's output is not finite; lower finetune.lr");
        }
        let assigning = Assigning {
            pretrained: points,
            guesses: &[],
            points: if adapter.is_some() { &adapted } else { points },
            labels: Labels {
                absent: trained.as_ref().map_or(&labels.absent, |trained| &trained.absent).clone(),
                ..labels.clone()
            },
            trained: trained.map(|trained| trained.prototypes),
            trial,
            kind: Kind::Embeddings,
            names,
            classes,
            plan: &plan.grouping,
            machine,
        };
        let (classifier, assignments) = assigning.run(|count| {
            go_on(reporter)?;
            survey
                .map_or_else(|| rehearse(points, &labels.clone().within(count), machine, reporter), Ok)?
                .reliability(count)
        })?;
        Model::new(Classifier { adapter, ..classifier }, assignments, &settings, estimate, trial)
    }
}
