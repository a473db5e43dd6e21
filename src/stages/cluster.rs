//! The third stage: a category for every row.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, BooleanArray, Float32Array, Int64Array};
use serde::{Deserialize, Serialize};

use super::context::{Context, Selection};
use super::extract::CLS;
use super::finetune::EMBEDDINGS;
use super::model::{
    CATEGORIES, Categories, Category, Kind, PROTOTYPES, TRAINED_PROTOTYPES, load_prototypes, save_prototypes,
};
use super::{Stage, published};
use crate::cluster::{Choice, Clustering, Labels, Rows, centroids, estimate_classes, known_first, nearest_prototypes};
use crate::config::{ClusterMethod, Settings};
use crate::store::{Ingredients, State, Step, read_json, tables, write_json};

pub const ASSIGNMENTS: &str = "assignments.parquet";

/// How many categories there are of each kind, and how many unlabelled rows they got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub known_classes: usize,
    pub new_categories: usize,
    pub absent_classes: usize,
    pub rows_named: usize,
    pub rows_new: usize,
}

impl Found {
    pub(super) fn read(out: &Path) -> Result<Self> {
        let categories = Categories::read(out)?.categories;
        let of_kind =
            |kind| categories.iter().filter(move |category| category.kind == kind).map(|category| category.unlabelled);
        Ok(Self {
            known_classes: of_kind(Kind::Known).count(),
            new_categories: of_kind(Kind::New).count(),
            absent_classes: of_kind(Kind::Absent).count(),
            rows_named: of_kind(Kind::Known).sum(),
            rows_new: of_kind(Kind::New).sum(),
        })
    }
}

pub fn count_ingredients(state: &State) -> Ingredients {
    Ingredients::of("count").code(env!("NEWKIND_CLUSTER_CODE")).input(CLS, published(state, Stage::Extract, &[CLS]))
}

/// The class count, from the pretrained features: training would draw the labelled rows together and hide the scale.
pub fn estimate(context: &Context, ingredients: Ingredients) -> Result<usize> {
    let step = Step::obtain(&context.cache, ingredients, false, |folder| {
        let classes = estimate_classes(&tables::read_embeddings(&context.out.join(CLS))?, &context.readable()?.labels)?;
        write_json(&folder.join("classes.json"), &classes)
    })?;
    read_json(&step.file("classes.json"))
}

pub fn ingredients(settings: &Settings, state: &State) -> Ingredients {
    (Ingredients::of("cluster").code(env!("NEWKIND_CLUSTER_CODE")).settings(settings, &["classes", "seed", "cluster."]))
        .input("finetune's result", published(state, Stage::Finetune, &[EMBEDDINGS, TRAINED_PROTOTYPES]))
}

/// Each row's cluster, and the clusters' prototypes.
fn find_clusters(context: &Context, points: &Rows, labels: &Labels) -> Result<(Vec<usize>, Rows)> {
    let (count, method) = (context.settings.classes.settled(), context.settings.cluster.method.settled());
    let prototypes = match method.clusterer() {
        None => load_prototypes(&context.out.join(TRAINED_PROTOTYPES))?,
        Some(clusterer) => {
            let clusters = Clustering { clusterer, count, seed: context.settings.seed }.partition(points, labels)?;
            let prototypes = centroids(points, clusters.iter().copied().enumerate(), count);
            if method != ClusterMethod::C2p {
                return Ok((clusters, prototypes));
            }
            prototypes
        }
    };
    Ok((nearest_prototypes(points, &prototypes, None).into_iter().map(|choice| choice.prototype).collect(), prototypes))
}

/// The categories with the cluster behind each: every known class, then the new ones by size. A cluster that holds
/// no unlabelled row and has no known name is dropped.
fn name_clusters(readable: &Selection, clusters: &[usize], mut order: Vec<usize>) -> (Vec<Category>, Vec<usize>) {
    let (known, mut sizes, mut labelled) = (readable.names.len(), vec![0; order.len()], vec![0; readable.names.len()]);
    for (&cluster, label) in clusters.iter().zip(&readable.labels.of_row) {
        *label.map_or(&mut sizes[cluster], |class| &mut labelled[class]) += 1;
    }
    order[known..].sort_by_key(|&cluster| Reverse(sizes[cluster]));
    order.truncate(known + order[known..].partition_point(|&cluster| sizes[cluster] > 0));

    // A user's class may itself be called new-001.
    let mut fresh = (1..).map(|number| format!("new-{number:03}")).filter(|name| !readable.names.contains(name));
    let category = |(i, &cluster): (usize, &usize)| {
        let (category, kind) = match readable.names.get(i) {
            Some(name) => (name.clone(), if sizes[cluster] > 0 { Kind::Known } else { Kind::Absent }),
            None => (fresh.next().expect("the numbers never end"), Kind::New),
        };
        Category {
            category,
            kind,
            labelled: labelled.get(i).copied().unwrap_or(0),
            unlabelled: sizes[cluster],
            nearest_known: None,
        }
    };
    (order.iter().enumerate().map(category).collect(), order)
}

pub fn compute(context: &Context, folder: &Path) -> Result<()> {
    let (readable, points) = (context.readable()?, tables::read_embeddings(&context.out.join(EMBEDDINGS))?);
    let (clusters, prototypes) = find_clusters(context, &points, &readable.labels)?;
    let (mut categories, order) =
        name_clusters(&readable, &clusters, known_first(&points, &readable.labels, &clusters, &prototypes)?);
    let mut category_of = vec![0; prototypes.len()];
    order.iter().enumerate().for_each(|(category, &cluster)| category_of[cluster] = category);
    let (prototypes, labels) = (prototypes.select(&order), &readable.labels.of_row);
    let assigned: Vec<usize> =
        labels.iter().zip(&clusters).map(|(label, &cluster)| label.unwrap_or(category_of[cluster])).collect();
    let choices = nearest_prototypes(&points, &prototypes, Some(&assigned));
    let confidence =
        labels.iter().zip(&choices).map(|(label, choice)| if label.is_some() { 1.0 } else { choice.probability });

    let mut columns = context.id_and_label(&readable.rows)?;
    columns.extend([
        ("category", tables::texts(assigned.iter().map(|&i| Some(&categories[i].category)))),
        ("is_new", Arc::new(assigned.iter().map(|&i| Some(categories[i].kind == Kind::New)).collect::<BooleanArray>())),
        ("confidence", Arc::new(Float32Array::from_iter_values(confidence))),
    ]);
    tables::write(&folder.join(ASSIGNMENTS), columns)?;

    let known = readable.names.len();
    if known > 0 {
        let nearest = nearest_prototypes(&prototypes, &prototypes.select(&(0..known).collect::<Vec<_>>()), None);
        categories
            .iter_mut()
            .zip(nearest)
            .skip(known)
            .for_each(|(new, choice)| new.nearest_known = Some(readable.names[choice.prototype].clone()));
    }
    write_categories(&folder.join("categories.parquet"), &categories)?;
    fs::create_dir(folder.join("model"))?;
    save_prototypes(&folder.join(PROTOTYPES), &prototypes)?;
    write_json(&folder.join(CATEGORIES), &Categories { outlier_below: outlier_threshold(&choices), categories })
}

/// The cosine to their prototype that 99% of the run's own rows reach.
fn outlier_threshold(choices: &[Choice]) -> f32 {
    let mut cosines: Vec<f32> = choices.iter().map(|choice| choice.cosine).collect();
    *cosines.select_nth_unstable_by(choices.len() / 100, f32::total_cmp).1
}

fn write_categories(path: &Path, categories: &[Category]) -> Result<()> {
    let counts = |of: fn(&Category) -> usize| {
        Arc::new(Int64Array::from_iter_values(categories.iter().map(|c| of(c) as i64))) as ArrayRef
    };
    let columns = vec![
        ("category", tables::texts(categories.iter().map(|category| Some(&category.category)))),
        ("kind", tables::texts(categories.iter().map(|category| Some(crate::config::spelling(&category.kind))))),
        ("size", counts(|category| category.labelled + category.unlabelled)),
        ("labelled", counts(|category| category.labelled)),
        ("unlabelled", counts(|category| category.unlabelled)),
        ("nearest_known", tables::texts(categories.iter().map(|category| category.nearest_known.as_ref()))),
    ];
    tables::write(path, columns)
}
