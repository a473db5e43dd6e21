//! The class count that the rows suggest by themselves: where cutting their tree keeps most neighbours together.

use anyhow::Result;
use candle_core::Device;

use super::Count;
use crate::cluster::neighbours::squared_length;
use crate::cluster::ward::Tree;
use crate::cluster::{Rows, nearest_neighbours};

/// The cuts that are tried are this much apart.
const STEP: f64 = 1.1;
/// The cuts that fall short of the best by under this share of what that lacks are averaged, which is steadier.
const TOLERANCE: f64 = 0.1;
/// The true count is within this factor four times in five.
const DOUBT: f64 = 1.45;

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

/// From `fewest` to `most`.
pub fn by_neighbours(tree: &Tree, neighbours: &[Vec<usize>], fewest: usize, most: usize) -> Count<f64> {
    let next = |&count: &usize| Some((count + 1).max((count as f64 * STEP) as usize)).filter(|&next| next <= most);
    let scored = |count: usize| ((count as f64).ln(), modularity(neighbours, &tree.cut(count)));
    let scores = Vec::from_iter(std::iter::successors(Some(fewest), next).map(scored));
    let best = scores.iter().map(|score| score.1).fold(f64::MIN, f64::max);
    let weight = |score: f64| (score - best + TOLERANCE * (1.0 - best)).max(0.0);
    let total: f64 = scores.iter().map(|&(_, score)| weight(score)).sum();
    let classes = scores.iter().map(|&(log, score)| log * weight(score) / total).sum::<f64>().exp();
    Count { classes, low: classes / DOUBT, high: classes * DOUBT }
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
