//! The rows that are worked on in memory: all of a table, or those that stand for one that is too large.
//!
//! They are in the order of their contents, and classes are numbered as they occur there. So nothing that is made of a
//! sample depends on the names of files or classes, or on how the source lists its rows.

use anyhow::Result;
use rand::seq::SliceRandom;

use super::Points;
use crate::cluster::{Labels, Rows, map_products, nearest_prototypes};
use crate::kernels::seeded;

/// One part in this many of a sample is kept for rows that are unlike the rest of it.
const ODD_PART: usize = 20;
const MOST_CANDIDATES: usize = 4096;
/// Enough rows for a rare class to be found, and too few for it to pass for several.
const ROWS_PER_ODD_GROUP: usize = 30;

pub struct Sample {
    pub rows: Vec<usize>,
    /// Under the sample's own numbers.
    pub labels: Labels,
    /// For each of those, the class's number in the whole table.
    classes: Vec<usize>,
}

impl Sample {
    pub fn new(points: &dyn Points, labels: &Labels, size: usize, seed: u32) -> Result<Self> {
        let rows = choose(points, labels, size, seed)?;
        let mut first = vec![usize::MAX; labels.known];
        labels.select(&rows).labelled().for_each(|(place, class)| first[class] = first[class].min(place));
        let mut classes = Vec::from_iter(0..labels.known);
        classes.sort_by_key(|&class| first[class]);
        let own = places(&classes, labels.known);
        let of_row = rows.iter().map(|&row| labels.of_row[row].map(|class| own[class])).collect();
        let absent = sorted(&Vec::from_iter(labels.absent.iter().map(|&class| own[class])));
        Ok(Self { rows, labels: Labels { absent, ..Labels::new(of_row, labels.known) }, classes })
    }

    /// Some of its classes under the table's numbers, ascending.
    pub fn in_table(&self, classes: &[usize]) -> Vec<usize> {
        sorted(&Vec::from_iter(classes.iter().map(|&class| self.classes[class])))
    }

    /// `prototypes`, whose first rows are the sample's classes', with those in the table's order.
    pub fn in_tables_order(&self, prototypes: &Rows) -> Rows {
        let known = self.classes.len();
        prototypes.select(&Vec::from_iter(places(&self.classes, known).into_iter().chain(known..prototypes.len())))
    }
}

/// Where in `order` each number under `count` is.
pub fn places(order: &[usize], count: usize) -> Vec<usize> {
    let mut places = vec![0; count];
    order.iter().enumerate().for_each(|(place, &number)| places[number] = place);
    places
}

/// At most `size` rows: a drawn sample with labelled rows of every known class, and some of the rows that it explains
/// worst, so that a rare new class survives too.
fn choose(points: &dyn Points, labels: &Labels, size: usize, seed: u32) -> Result<Vec<usize>> {
    let (all, mut in_order) = (labels.of_row.len(), labels.rows_in_order());
    if all <= size {
        return Ok(in_order);
    }
    let (order, odd_size) = (labels.drawn(size, seed), (size / ODD_PART).min(size.saturating_sub(labels.known + 1)));
    let (common, others) = order.split_at(size - odd_size);
    let pivots = points.read(&common[common.len().saturating_sub(1024.max(4 * labels.known))..])?;
    let (others, mut explained) = (sorted(others), Vec::new());
    points.scan(&others, &mut |first, points| {
        explained
            .extend(nearest_prototypes(&points, &pivots).iter().zip(&others[first..]).map(|(c, &row)| (c.cosine, row)));
        Ok(())
    })?;
    let rank = places(&in_order, all);
    explained.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| rank[a.1].cmp(&rank[b.1])));
    explained.truncate(odd_size.max(all / 100));
    explained.shuffle(&mut seeded(seed, "odd rows"));
    explained.truncate(MOST_CANDIDATES);

    let (cosines, rows): (Vec<f32>, Vec<usize>) = explained.into_iter().unzip();
    let mut odd: Vec<usize> = thinned(&points.read(&rows)?, &cosines).into_iter().map(|i| rows[i]).collect();
    odd.shuffle(&mut seeded(seed, "odd rows kept"));
    odd.truncate(odd_size);
    odd.sort_unstable();
    let rest = order.iter().filter(|row| odd.binary_search(row).is_err()).take(size - odd.len());
    let chosen = sorted(&rest.chain(&odd).copied().collect::<Vec<_>>());
    in_order.retain(|row| chosen.binary_search(row).is_ok());
    Ok(in_order)
}

fn sorted(rows: &[usize]) -> Vec<usize> {
    let mut rows = rows.to_vec();
    rows.sort_unstable();
    rows
}

/// The candidates that few earlier ones explain better than the sample does, which is by the cosines `explained`.
fn thinned(candidates: &Rows, explained: &[f32]) -> Vec<usize> {
    if candidates.is_empty() {
        return Vec::new();
    }
    let alike = |i: usize, cosines: &[f32]| cosines[..i].iter().filter(|&&cosine| cosine > explained[i]).count();
    let counts = map_products(candidates, candidates, alike);
    (0..candidates.len()).filter(|&i| counts[i] < ROWS_PER_ODD_GROUP).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn rare_classes_survive_labelled_or_not() -> Result<()> {
        // Blobs 0 to 7 have 5,000 rows each, and blobs 8 and 9 have 12, of which only those of 8 are labelled.
        let rows: Vec<usize> = (0..50_000).filter(|row| row % 10 < 8 || *row < 120).collect();
        let labels = Labels::new(rows.iter().map(|row| (row % 10 == 8).then_some(0)).collect(), 1);
        let sample = choose(&blobs(10, 5000, 16, 0.2).select(&rows), &labels, 2000, 0)?;
        let count = |blob: usize| sample.iter().filter(|&&i| rows[i] % 10 == blob).count();
        assert!(sample.len() == 2000 && sample.is_sorted_by(|a, b| a < b));
        assert!(count(8) == 12 && count(9) >= 3 && (200..300).contains(&count(0)), "{:?}", [0, 8, 9].map(count));
        Ok(())
    }
}
