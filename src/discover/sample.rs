//! The rows that stand for a table that is too large to work on whole.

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

/// At most `size` rows, ascending: a drawn sample with labelled rows of every known class, and some of the rows that
/// it explains worst, so that a rare new class survives too.
pub fn choose(points: &dyn Points, labels: &Labels, size: usize, seed: u32) -> Result<Vec<usize>> {
    let all = labels.of_row.len();
    if all <= size {
        return Ok((0..all).collect());
    }
    let (order, odd_size) = (labels.drawn(size, seed), (size / ODD_PART).min(size.saturating_sub(labels.known + 1)));
    let (common, others) = order.split_at(size - odd_size);
    let pivots = points.read(&sorted(&common[common.len().saturating_sub(1024.max(4 * labels.known))..]))?;
    let (others, mut explained) = (sorted(others), Vec::new());
    points.scan(&others, &mut |first, points| {
        explained
            .extend(nearest_prototypes(&points, &pivots).iter().zip(&others[first..]).map(|(c, &row)| (c.cosine, row)));
        Ok(())
    })?;
    explained.sort_by(|a, b| a.0.total_cmp(&b.0));
    explained.truncate(odd_size.max(all / 100));
    explained.shuffle(&mut seeded(seed, "odd rows"));
    explained.truncate(MOST_CANDIDATES);
    explained.sort_by_key(|candidate| candidate.1);

    let (cosines, rows): (Vec<f32>, Vec<usize>) = explained.into_iter().unzip();
    let mut odd: Vec<usize> = thinned(&points.read(&rows)?, &cosines).into_iter().map(|i| rows[i]).collect();
    odd.shuffle(&mut seeded(seed, "odd rows kept"));
    odd.truncate(odd_size);
    odd.sort_unstable();
    let rest = order.iter().filter(|row| odd.binary_search(row).is_err()).take(size - odd.len());
    Ok(sorted(&rest.chain(&odd).copied().collect::<Vec<_>>()))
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
