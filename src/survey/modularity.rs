//! The class count that the rows suggest by themselves: where cutting their tree keeps most neighbours together.

use anyhow::Result;
use candle_core::Device;

use super::Count;
use crate::cluster::neighbours::squared_length;
use crate::cluster::ward::Tree;
use crate::cluster::{Rows, nearest_neighbours};

/// One cut is tried in each stretch of counts whose ends are this much apart.
const STEP: f64 = 1.1;
/// A cut is in the running if it falls short of the best by under this share of what that lacks.
const TOLERANCE: f64 = 0.3;
/// A count is moved to a clearer cut by less than this, in logs.
const REACH: f64 = 0.2;
/// The true count is within this factor four times in five.
const DOUBT: f64 = 1.4;

/// How many neighbours of each of some `rows` are asked.
pub fn asked(rows: usize) -> usize {
    rows.saturating_sub(1).isqrt().min(15)
}

/// The share of the neighbours that are in their row's cluster, less the share that would be by chance.
fn modularity(neighbours: &[Vec<usize>], clusters: &[usize]) -> f64 {
    let (mut sizes, mut kept, mut links) = (vec![0.0; clusters.len()], 0, 0);
    for (others, &cluster) in neighbours.iter().zip(clusters) {
        sizes[cluster] += 1.0 / clusters.len() as f64;
        kept += others.iter().filter(|&&other| clusters[other] == cluster).count();
        links += others.len();
    }
    kept as f64 / links.max(1) as f64 - sizes.iter().map(|share| share * share).sum::<f64>()
}

/// From `fewest` to `most`. Modularity has a broad summit, so it is weighed by the gap that a cut lies in.
pub fn by_neighbours(tree: &Tree, neighbours: &[Vec<usize>], fewest: usize, most: usize) -> Count<f64> {
    let gap = |count: usize| tree.gap_at(count).unwrap_or(0.0);
    let after = |count: usize| (count + 1).max((count as f64 * STEP) as usize);
    let starts = std::iter::successors(Some(fewest), |&count| Some(after(count)).filter(|&next| next <= most));
    let widest = |start: usize| highest(start..after(start).min(most.max(start) + 1), gap);
    let cuts = Vec::from_iter(starts.map(widest).map(|count| (count, modularity(neighbours, &tree.cut(count)))));
    let (summit, best) = highest(cuts.iter().copied(), |cut| cut.1);
    let weight = |(count, score): (usize, f64)| (score - best + TOLERANCE * (1.0 - best)) * gap(count);
    let classes = if gap(summit) > 0.0 { highest(cuts.into_iter(), weight).0 } else { summit } as f64;
    Count { classes, low: classes / DOUBT, high: classes * DOUBT }
}

/// The clearest cut near `count`.
pub fn settled(tree: &Tree, count: usize, most: usize) -> usize {
    let nearness = |other: usize| REACH - (other as f64 / count as f64).ln().abs();
    let clear = |other: usize| nearness(other) * tree.gap_at(other).unwrap_or(0.0);
    let near = (1..=most).filter(|&other| nearness(other) > 0.0);
    if clear(count) > 0.0 { highest(near, clear) } else { count }
}

/// Of some `items`, which are not none.
fn highest<T: Copy>(items: impl Iterator<Item = T>, by: impl Fn(T) -> f64) -> T {
    items.reduce(|best, item| if by(item) > by(best) { item } else { best }).expect("there is a count to choose")
}

/// The groups that a few thousand points or fewer form among themselves.
pub fn groups(points: &Rows) -> Result<Vec<Vec<usize>>> {
    let (tree, rows) = (Tree::build(points, &Device::Cpu)?, points.len());
    let count = by_neighbours(&tree, &nearest_neighbours(points, asked(rows), &Device::Cpu)?, 1, rows).classes;
    let mut groups = vec![Vec::new(); count.round() as usize];
    tree.cut(groups.len()).into_iter().enumerate().for_each(|(row, group)| groups[group].push(row));
    Ok(groups)
}

/// The mean cosine between two of some points of length 1.
pub fn tightness(points: &Rows) -> f32 {
    let (count, length) = (points.len() as f32, squared_length(&points.mean()));
    if points.len() < 2 { 1.0 } else { (count * length - 1.0) / (count - 1.0) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn a_count_moves_to_a_clear_cut_only_from_nearby() {
        let tree = Tree::build(&blobs(20, 15, 48, 0.5), &Device::Cpu).unwrap();
        assert_eq!([18, 20, 23].map(|count| settled(&tree, count, 100)), [20; 3]);
        assert!((9..=12).contains(&settled(&tree, 10, 100)));
        assert_eq!([1, 300].map(|count| settled(&tree, count, 300)), [1, 300]);
    }

    #[test]
    fn small_groups_beside_large_ones_are_kept_apart() {
        // Blobs 0 and 1 have 150 rows, and the other six have 12. Joining small ones costs next to no modularity.
        let rows = Vec::from_iter((0..1200).filter(|row| row % 8 < 2 || *row < 96));
        let found = groups(&blobs(8, 150, 48, 0.5).select(&rows)).unwrap();
        assert_eq!(found.len(), 8);
        assert!(found.iter().all(|group| group.iter().all(|&i| rows[i] % 8 == rows[group[0]] % 8)));
    }
}
