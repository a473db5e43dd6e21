//! Clusters as prototypes, and choosing one of those for every row.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;

use super::sample::places;
use super::{Points, under};
use crate::cluster::{Choice, Labels, Metric, Prototypes, Rows};

/// Clusters that were found in a sample of the rows.
pub struct Clusters {
    pub metric: Option<Metric>,
    /// With known class `i` in row `i`.
    pub prototypes: Prototypes,
    /// Of the unlabelled rows, however they were clustered, where the labels can tell.
    pub share_new: Option<f64>,
    /// The rows whose cluster is settled, which need not be that of their nearest prototype.
    pub members: HashMap<usize, usize>,
    /// The sample, if it is every row.
    pub whole: Option<Rows>,
}

impl Clusters {
    /// For every row. A labelled one keeps its class.
    fn choices(&self, points: &dyn Points, labels: &Labels) -> Result<Vec<Choice>> {
        let choose = |first: usize, points: &Rows| {
            let given = |i: usize| labels.of_row[first + i].or_else(|| self.members.get(&(first + i)).copied());
            self.prototypes.choose(points, &labels.absent, given)
        };
        if let Some(points) = &self.whole {
            return Ok(choose(0, points));
        }
        let (mut choices, all) = (Vec::new(), (0..labels.of_row.len()).collect::<Vec<_>>());
        points.scan(&all, &mut |first, points| {
            choices.extend(choose(first, &under(self.metric.as_ref(), points)));
            Ok(())
        })?;
        Ok(choices)
    }

    /// Puts the new clusters in order of size, drops those that hold no row, and returns every row's choice.
    pub fn settle(&mut self, points: &dyn Points, labels: &Labels) -> Result<Vec<Choice>> {
        let (mut choices, known, count) = (self.choices(points, labels)?, labels.known, self.prototypes.categories());
        let (mut sizes, mut order) = (vec![0; count], (0..count).collect::<Vec<_>>());
        choices.iter().for_each(|choice| sizes[choice.prototype] += 1);
        order[known..].sort_by_key(|&cluster| Reverse(sizes[cluster]));
        order.truncate(known + order[known..].partition_point(|&cluster| sizes[cluster] > 0));
        let place = places(&order, count);
        let kept = Vec::from_iter(order.iter().copied().chain(count..self.prototypes.rows.len()));
        self.prototypes.rows = self.prototypes.rows.select(&kept);
        self.members.retain(|row, _| labels.of_row[*row].is_none());
        self.members.values_mut().for_each(|cluster| *cluster = place[*cluster]);
        for choice in &mut choices {
            (choice.prototype, choice.runner_up) =
                (place[choice.prototype], choice.runner_up.map(|other| place[other]));
        }
        // Margins are over the other prototypes, so they change when one is dropped.
        if order.len() < count { self.choices(points, labels) } else { Ok(choices) }
    }
}
