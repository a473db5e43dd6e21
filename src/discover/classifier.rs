//! What gives later rows a category.

use anyhow::{Result, ensure};

use super::unseen::unseen_groups;
use super::{Assignment, Categories};
use crate::cluster::{Metric, Prototypes, Rows};

/// From an embedding to its category.
#[derive(Clone)]
pub struct Classifier {
    /// What an embedding goes through: a trained adapter, and then the clustering's own metric.
    pub adapter: Option<Metric>,
    pub metric: Option<Metric>,
    pub prototypes: Prototypes,
    pub categories: Categories,
}

pub fn under(metric: Option<&Metric>, points: Rows) -> Rows {
    metric.map(|metric| metric.apply(&points)).unwrap_or(points)
}

impl Classifier {
    /// As it is stored. `rows` are the prototypes.
    pub fn new(adapter: Option<Metric>, metric: Option<Metric>, rows: Rows, categories: Categories) -> Self {
        Self { adapter, metric, prototypes: Prototypes { rows, modes: categories.modes.clone() }, categories }
    }

    /// Of the embeddings that it takes.
    pub fn width(&self) -> usize {
        self.adapter.as_ref().or(self.metric.as_ref()).map_or(self.prototypes.rows.width, |first| first.mean.len())
    }

    fn measured(&self, points: Rows) -> Rows {
        under(self.metric.as_ref(), under(self.adapter.as_ref(), points))
    }

    /// The places of each group, among a few thousand `points` at most, that is none of the categories.
    pub fn unseen(&self, points: Rows) -> Result<Vec<Vec<usize>>> {
        if points.is_empty() { Ok(Vec::new()) } else { unseen_groups(&self.measured(points), &self.prototypes.rows) }
    }

    pub fn assign(&self, points: Rows) -> Result<impl Iterator<Item = Assignment>> {
        let (width, own) = (points.width, self.width());
        ensure!(
            width == own,
            "these embeddings have {width} values, and the run's had {own}; embed with the same model"
        );
        let likeness = |point| self.categories.bulk.as_ref().map_or(0.0, |bulk| bulk.likeness(point));
        let likeness = Vec::from_iter(points.iter().map(likeness));
        let choices = self.prototypes.choose(&self.measured(points), &[], |_| None);
        Ok(choices.into_iter().zip(likeness).map(|(choice, likeness)| self.categories.assignment(choice, likeness)))
    }
}
