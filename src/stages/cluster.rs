//! The third stage: a category for every row.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{BooleanArray, Float32Array};

use super::context::Context;
use super::extract::CLS;
use super::finetune::EMBEDDINGS;
use super::model::{
    CATEGORIES, Categories, METRIC, PROTOTYPES, TRAINED_ABSENT, TRAINED_PROTOTYPES, TRIAL, load_prototypes, read_trial,
    save_metric, save_prototypes, under,
};
use super::{Stage, categories, published, sample, survey};
use crate::cluster::survey::{Calibration, Trial};
use crate::cluster::{
    Choice, Clustering, Labels, Metric, Rows, centroids, choose_prototypes, known_first, nearest_prototypes,
};
use crate::config::{ClusterMethod, Method, Settings};
use crate::store::{Ingredients, State, read_json, tables, write_json};

pub const ASSIGNMENTS: &str = "assignments.parquet";

pub fn ingredients(settings: &Settings, state: &State) -> Ingredients {
    let keys = ["classes", "seed", "survey.absent", "finetune.method", "cluster."];
    (Ingredients::of("cluster").code(env!("NEWKIND_CLUSTER_CODE")).settings(settings, &keys))
        .input("extract's result", published(state, Stage::Extract, &[CLS]))
        .input(
            "finetune's result",
            published(state, Stage::Finetune, &[EMBEDDINGS, TRAINED_PROTOTYPES, TRAINED_ABSENT, TRIAL]),
        )
}

/// Clusters that were found in a sample of the rows.
struct Clusters {
    metric: Option<Metric>,
    /// With known class `i` in row `i`.
    prototypes: Rows,
    /// The rows whose cluster is settled, which need not be that of their nearest prototype.
    members: HashMap<usize, usize>,
    /// The sample, if it is every row.
    whole: Option<Rows>,
}

impl Clusters {
    fn find(context: &Context, labels: &Labels, count: usize) -> Result<Self> {
        let (settings, path) = (&context.settings, context.out.join(EMBEDDINGS));
        let rows = sample::choose(&path, labels, settings.cluster.rows.settled(), settings.seed)?;
        let (points, of_sample) = (tables::read_embeddings(&path, &rows)?, labels.select(&rows));
        let method = settings.cluster.method.settled();
        let (seed, device) = (settings.seed, context.clustering_device());
        let clustering = method.clusterer().map(|clusterer| Clustering { clusterer, count, seed, device });
        let metric = clustering.and_then(|clustering| clustering.metric(&points, &of_sample));
        let points = under(metric.as_ref(), points);
        let (clusters, prototypes) = match clustering {
            Some(clustering) => {
                let clusters = clustering.partition(&points, &of_sample)?;
                let prototypes = centroids(&points, clusters.iter().copied().enumerate(), count);
                (clusters, prototypes)
            }
            None => (Vec::new(), load_prototypes(&context.out.join(TRAINED_PROTOTYPES))?),
        };
        let nearest = || nearest_prototypes(&points, &prototypes).into_iter().map(|choice| choice.prototype).collect();
        let is_by_prototype = matches!(method, ClusterMethod::Prototypes | ClusterMethod::C2p);
        let clusters = if is_by_prototype { nearest() } else { clusters };
        let order = known_first(&points, &of_sample, &clusters, &prototypes)?;

        let place = places(&order, prototypes.len());
        let members = rows.iter().zip(clusters).map(|(&row, cluster)| (row, place[cluster]));
        let members = members
            .filter(|&(_, cluster)| !is_by_prototype && method != ClusterMethod::Guided && !labels.is_absent(cluster));
        Ok(Self {
            metric,
            prototypes: prototypes.select(&order),
            members: members.collect(),
            whole: (rows.len() == labels.of_row.len()).then_some(points),
        })
    }

    /// For every row. A labelled one keeps its class.
    fn choices(&self, context: &Context, labels: &Labels) -> Result<Vec<Choice>> {
        let choose = |first: usize, points: &Rows| {
            let given = |i: usize| labels.of_row[first + i].or_else(|| self.members.get(&(first + i)).copied());
            choose_prototypes(points, &self.prototypes, &labels.absent, given)
        };
        if let Some(points) = &self.whole {
            return Ok(choose(0, points));
        }
        let (mut choices, all) = (Vec::new(), (0..labels.of_row.len()).collect::<Vec<_>>());
        tables::scan_embeddings(&context.out.join(EMBEDDINGS), &all, |first, points| {
            choices.extend(choose(first, &under(self.metric.as_ref(), points)));
            Ok(())
        })?;
        Ok(choices)
    }

    /// Puts the new clusters in order of size, drops those that hold no row, and returns every row's choice.
    fn settle(&mut self, context: &Context, labels: &Labels) -> Result<Vec<Choice>> {
        let (mut choices, known, count) = (self.choices(context, labels)?, labels.known, self.prototypes.len());
        let (mut sizes, mut order) = (vec![0; count], (0..count).collect::<Vec<_>>());
        choices.iter().for_each(|choice| sizes[choice.prototype] += 1);
        order[known..].sort_by_key(|&cluster| Reverse(sizes[cluster]));
        order.truncate(known + order[known..].partition_point(|&cluster| sizes[cluster] > 0));
        let place = places(&order, count);
        self.prototypes = self.prototypes.select(&order);
        self.members.retain(|row, _| labels.of_row[*row].is_none());
        self.members.values_mut().for_each(|cluster| *cluster = place[*cluster]);
        choices.iter_mut().for_each(|choice| choice.prototype = place[choice.prototype]);
        // Margins are over the other prototypes, so they change when one is dropped.
        if order.len() < count { self.choices(context, labels) } else { Ok(choices) }
    }
}

/// Where in `order` each number under `count` is.
fn places(order: &[usize], count: usize) -> Vec<usize> {
    let mut places = vec![0; count];
    order.iter().enumerate().for_each(|(place, &number)| places[number] = place);
    places
}

pub fn compute(context: &Context, folder: &Path) -> Result<()> {
    let (settings, readable) = (&context.settings, context.readable()?);
    let count = settings.cluster.classes.given().unwrap_or(settings.classes.settled());
    let labels = match settings.finetune.method {
        Method::None => survey::labels(context, &readable)?,
        _ => Labels { absent: read_json(&context.out.join(TRAINED_ABSENT))?, ..readable.labels.clone() },
    }
    .within(count);
    let mut clusters = Clusters::find(context, &labels, count)?;
    let choices = clusters.settle(context, &labels)?;
    clusters.whole = None;

    // The rehearsals speak for the guided clustering, and for the training that builds on it.
    let is_rehearsed = match settings.cluster.method.settled() {
        ClusterMethod::Prototypes => settings.finetune.method == Method::Cure,
        method => method == ClusterMethod::Guided,
    };
    let unlabelled: Vec<Choice> = labels.unlabelled().into_iter().map(|row| choices[row]).collect();
    let reliability = if is_rehearsed { survey::reliability(context, count)? } else { None };
    let share_new = unlabelled.iter().filter(|c| c.prototype >= labels.known).count() as f64 / unlabelled.len() as f64;
    // The rehearsals do not train. An adapter gains less than its trial, with half of the labels, would suggest.
    let lift =
        read_trial(&context.out)?.map_or(0.0, Trial::lift) * if context.checkpoint.is_some() { 1.0 } else { 0.5 };
    let calibration = reliability
        .map(|found| Calibration::new(found.lifted(lift), unlabelled.iter().map(|c| c.margin).collect(), share_new));
    let mean_confidence = |calibration: &Calibration| {
        unlabelled.iter().map(|c| f64::from(calibration.confidence(c.margin))).sum::<f64>() / unlabelled.len() as f64
    };
    let model = Categories {
        outlier_below: outlier_threshold(&choices),
        categories: categories::name(&readable, &clusters.prototypes, &choices),
        estimated_accuracy: calibration.as_ref().map(mean_confidence),
        calibration,
    };

    let confidence =
        labels.of_row.iter().zip(&choices).map(|(label, choice)| label.map_or(model.confidence(choice), |_| 1.0));
    let mut columns = context.id_and_label(&readable.rows)?;
    columns.extend([
        ("category", tables::texts(choices.iter().map(|choice| Some(&model.categories[choice.prototype].category)))),
        ("is_new", Arc::new(choices.iter().map(|choice| Some(model.is_new(choice))).collect::<BooleanArray>())),
        ("confidence", Arc::new(Float32Array::from_iter_values(confidence))),
    ]);
    tables::write(&folder.join(ASSIGNMENTS), columns)?;
    categories::write(&folder.join("categories.parquet"), &model.categories)?;
    fs::create_dir(folder.join("model"))?;
    save_prototypes(&folder.join(PROTOTYPES), &clusters.prototypes)?;
    clusters.metric.iter().try_for_each(|metric| save_metric(&folder.join(METRIC), metric))?;
    write_json(&folder.join(CATEGORIES), &model)
}

/// The cosine to their prototype that 99% of the run's own rows reach.
fn outlier_threshold(choices: &[Choice]) -> f32 {
    let mut cosines: Vec<f32> = choices.iter().map(|choice| choice.cosine).collect();
    *cosines.select_nth_unstable_by(choices.len() / 100, f32::total_cmp).1
}
