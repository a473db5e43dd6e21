//! A rehearsal: clustering with half of the known classes posing as new ones.

use anyhow::Result;
use candle_core::Device;

use super::Half;
use crate::cluster::{Guide, Labels, Metric, Rows};

/// Of the classes that stay known in a rehearsal, one labelled row in this many is hidden too.
pub const HIDE_ONE_IN: usize = 4;
/// The rows by themselves say as much about the count as three classes with sixteen spare labels each do.
const ROWS_WORTH: f64 = 3.0 * 3.0 * 16.0;

/// The guided clustering of all rows under only some of the labels.
pub struct Rehearsal {
    pub shown: Labels,
    /// These classes pose as new.
    pub half: Half,
    pub points: Rows,
    pub guide: Guide,
}

impl Rehearsal {
    pub fn new(points: &Rows, labels: &Labels, half: Half, device: &Device) -> Result<Self> {
        let mut shown = half.hidden(labels);
        for rows in shown.by_class() {
            rows.into_iter().skip(HIDE_ONE_IN - 1).step_by(HIDE_ONE_IN).for_each(|row| shown.of_row[row] = None);
        }
        let points = Metric::fit(points, &shown).apply(points);
        Ok(Self { guide: Guide::new(&points, &shown, 2 * labels.known, device)?, shown, half, points })
    }

    /// The labelled rows of the classes that pose as new, with their classes.
    pub fn posing(&self, labels: &Labels) -> impl Iterator<Item = (usize, usize)> {
        labels.labelled().filter(|&(_, class)| self.half.has(class))
    }
}

/// The share of the known classes' rows that is labelled, from how often a labelled row's mutual neighbours are
/// labelled with its class. Those with another class's label tell how many neighbours are of another class.
pub fn labelled_share(rehearsals: &[Rehearsal], labels: &Labels) -> f64 {
    const ASKED: usize = 5;
    const LEAST_PURITY: f64 = 0.4;
    let (mut all, mut same, mut other) = (0.0, 0.0, 0.0);
    for rehearsal in rehearsals {
        let nearest = |row: usize| rehearsal.guide.neighbours[row].iter().copied().take(ASKED);
        for (row, class) in rehearsal.posing(labels) {
            for neighbour in nearest(row).filter(|&neighbour| nearest(neighbour).any(|back| back == row)) {
                all += 1.0;
                match labels.of_row[neighbour] {
                    Some(label) if label == class => same += 1.0,
                    Some(_) => other += 1.0,
                    None => {}
                }
            }
        }
    }
    let of_all_rows = labels.labelled().count() as f64 / labels.of_row.len() as f64;
    let of_own_class = f64::max(all - other / of_all_rows, LEAST_PURITY * all).max(1.0);
    (same / of_own_class).clamp(of_all_rows, 1.0)
}

/// From 0 to 1, how far rehearsals with these labels can be trusted. That grows with the classes, and with the
/// labels beyond the first of each.
pub fn trust(labels: &Labels) -> f64 {
    let evidence = (labels.known * labels.labelled().count().saturating_sub(labels.known)) as f64;
    evidence / (evidence + ROWS_WORTH)
}
