//! The survey of the pretrained features, as cached steps. Training would draw the labelled rows together and hide
//! what it measures. None of it depends on `seed`.

use std::collections::HashSet;

use anyhow::Result;

use super::context::{Context, Selection};
use super::extract::CLS;
use super::sample;
use crate::cluster::survey::{Count, Reliability, Survey, absent_classes};
use crate::cluster::{Labels, Rows};
use crate::config::AbsentRule;
use crate::dataset::Provenance;
use crate::store::{Ingredients, Step, tables};

fn ingredients(context: &Context, step: &str) -> Ingredients {
    context.with_source(step).settings(&context.settings, &["survey.absent"]).code(env!("NEWKIND_CLUSTER_CODE"))
}

fn read_sample(context: &Context, labels: &Labels, size: usize) -> Result<(Rows, Labels)> {
    let path = context.out.join(CLS);
    let rows = sample::choose(&path, labels, size, 0)?;
    Ok((tables::read_embeddings(&path, &rows)?, labels.select(&rows)))
}

/// The labels of the readable rows, with the classes that the neighbour rule finds absent, if that is the rule.
pub fn labels(context: &Context, readable: &Selection) -> Result<Labels> {
    let labels = &readable.labels;
    if context.settings.survey.absent.settled() != AbsentRule::Neighbours {
        return Ok(labels.clone());
    }
    let mut absent: Vec<usize> = Step::value(&context.cache, ingredients(context, "absent"), || {
        let (all, size, by_class) = (labels.of_row.len(), sample::usual_size(labels.known), labels.by_class());
        let (points, of_sample) = read_sample(context, labels, size)?;
        // A class whose labels the sample had to favour would seem short of unlabelled rows.
        let is_fairly_sampled =
            |&class: &usize| all <= size || 2 * by_class[class].len() * size >= labels.floor(size) * all;
        Ok(absent_classes(&points, &of_sample).into_iter().filter(is_fairly_sampled).collect())
    })?;
    // The report's guesses are a category's most typical rows, so they keep to themselves although the rest is there.
    let is_guess =
        |&(place, _): &(usize, usize)| context.dataset.provenance.get(readable.rows[place]) == Some(&Provenance::Guess);
    let guessed: HashSet<usize> = labels.labelled().filter(is_guess).map(|(_, class)| class).collect();
    absent.retain(|class| !guessed.contains(class));
    Ok(Labels { absent, ..labels.clone() }.within(context.settings.classes.given().unwrap_or(usize::MAX)))
}

/// Rehearsed at its first use.
fn survey(context: &Context) -> Result<&Survey> {
    if let Some(survey) = context.survey.get() {
        return Ok(survey);
    }
    let labels = labels(context, &context.readable()?)?;
    context.reporter.note("rehearsing with known classes posing as new ones");
    let (points, labels) = read_sample(context, &labels, 8000.max(30 * labels.known))?;
    let survey = Survey::new(&points, &labels, context.clustering_device())?;
    Ok(context.survey.get_or_init(|| survey))
}

pub fn count_ingredients(context: &Context) -> Ingredients {
    ingredients(context, "count").settings(&context.settings, &["survey.count"])
}

pub fn count(context: &Context) -> Result<Count> {
    Step::value(&context.cache, count_ingredients(context), || survey(context)?.count(context.settings.survey.count))
}

pub fn reliability(context: &Context, classes: usize) -> Result<Option<Reliability>> {
    let ingredients = ingredients(context, "reliability").value("classes", classes);
    Step::value(&context.cache, ingredients, || survey(context)?.reliability(classes))
}
