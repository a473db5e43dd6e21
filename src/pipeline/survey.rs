//! The survey's findings, as cached steps.

use std::sync::OnceLock;

use anyhow::Result;
use serde::Serialize;

use super::files::CLS;
use super::source::{Selection, Source};
use super::stage::Earlier;
use crate::cluster::Labels;
use crate::config::{AbsentRule, Estimator};
use crate::discover::survey::{absent, rehearse};
use crate::store::tables::Embeddings;
use crate::store::{Ingredients, Step};
use crate::survey::{Count, Reliability, Survey};
use crate::tokens::Tools;

/// A source with its pretrained features.
#[derive(Serialize)]
pub struct Surveyed<'a> {
    #[serde(flatten)]
    pub source: &'a Source,
    #[serde(flatten)]
    pub extracted: Earlier<'a>,
    #[serde(rename = "survey.absent")]
    pub rule: AbsentRule,
    /// Rehearsed at its first use.
    #[serde(skip)]
    pub survey: &'a OnceLock<Survey>,
}

impl Surveyed<'_> {
    fn ingredients(&self, step: &str) -> Ingredients {
        Ingredients::of(step).with(self).code(env!("NEWKIND_CLUSTER_CODE"))
    }

    pub fn points(&self) -> Embeddings {
        Embeddings(self.extracted.file(CLS))
    }

    /// The labels of the `readable` rows, with the classes that are found absent.
    pub fn labels(&self, Selection { labels, guesses, .. }: &Selection, tools: &Tools) -> Result<Labels> {
        let mut absent: Vec<usize> =
            Step::value(&tools.cache, self.ingredients("absent"), || absent(&self.points(), labels, self.rule))?;
        // The report's guesses are a category's most typical rows, so they keep to themselves although the rest is there.
        absent.retain(|&class| guesses.iter().all(|&place| labels.of_row[place] != Some(class)));
        Ok(Labels { absent, ..labels.clone() })
    }

    fn survey(&self, classes: usize, tools: &Tools) -> Result<&Survey> {
        if let Some(survey) = self.survey.get() {
            return Ok(survey);
        }
        // Guesses would only tell it what it found last time, and that classes are tighter than they are.
        let readable = self.source.readable(&self.extracted)?;
        let labels = self.labels(&readable, tools)?.within(classes).without(&readable.guesses);
        let survey = rehearse(&self.points(), &labels, &tools.machine, &*tools.reporter)?;
        Ok(self.survey.get_or_init(|| survey))
    }

    pub fn count_ingredients(&self, estimator: Estimator) -> Ingredients {
        self.ingredients("count").value("survey.count", estimator)
    }

    pub fn count(&self, estimator: Estimator, tools: &Tools) -> Result<Count> {
        Step::value(&tools.cache, self.count_ingredients(estimator), || {
            let Count { classes, low, high } = self.survey(usize::MAX, tools)?.count(estimator)?;
            let known = self.source.readable(&self.extracted)?.names.len();
            Ok(Count { classes: classes.max(known), low: low.max(known), high: high.max(known) })
        })
    }

    pub fn reliability(&self, classes: usize, tools: &Tools) -> Result<Option<Reliability>> {
        let ingredients = self.ingredients("reliability").value("classes", classes);
        Step::value(&tools.cache, ingredients, || self.survey(classes, tools)?.reliability(classes))
    }
}
