//! Ward's hierarchical clustering, exactly.

mod reciprocal;

use anyhow::{Result, ensure};
use candle_core::Device;

use super::{Labels, Rows};
use reciprocal::{Merge, squared_distance};

/// Up to this many points, kodama's condensed matrix is the faster way.
const CONDENSED_UP_TO: usize = 512;

/// All merges of some points, cheapest first.
pub struct Tree {
    pub rows: usize,
    pub merges: Vec<Merge>,
}

impl Tree {
    pub fn build(points: &Rows, device: &Device) -> Result<Self> {
        ensure!(!points.is_empty(), "there is nothing to cluster");
        ensure!(points.is_finite(), "cannot cluster values that are not finite");
        Ok(if points.len() <= CONDENSED_UP_TO {
            Self::by_condensed_matrix(points)
        } else {
            Self::by_reciprocal_neighbours(points, device)?
        })
    }

    /// By kodama, in memory quadratic in the number of points, which must be finite.
    pub fn by_condensed_matrix(points: &Rows) -> Self {
        let wide: Vec<f64> = points.values.iter().copied().map(f64::from).collect();
        let rows: Vec<&[f64]> = wide.chunks_exact(points.width).collect();
        let pairs = (0..rows.len()).flat_map(|a| (a + 1..rows.len()).map(move |b| (a, b)));
        let mut distances: Vec<f64> = pairs.map(|(a, b)| squared_distance(rows[a], rows[b]).sqrt()).collect();
        // kodama numbers each new cluster after the points; `member` names one row of each.
        let mut member: Vec<usize> = (0..rows.len()).collect();
        let merge = |step: &kodama::Step<f64>| {
            member.push(member[step.cluster1]);
            Merge { a: member[step.cluster1], b: member[step.cluster2], cost: step.dissimilarity.powi(2) / 2.0 }
        };
        Self {
            rows: rows.len(),
            merges: kodama::linkage(&mut distances, rows.len(), kodama::Method::Ward)
                .steps()
                .iter()
                .map(merge)
                .collect(),
        }
    }

    /// By rounds of reciprocal nearest neighbours, in memory linear in the number of points, which must be finite.
    pub fn by_reciprocal_neighbours(points: &Rows, device: &Device) -> Result<Self> {
        Self::from_classes(points, &Labels::new(vec![None; points.len()], 0), device)
    }

    /// Starts with each class's labelled rows merged, and never joins two classes. The points must be finite.
    pub fn from_classes(points: &Rows, labels: &Labels, device: &Device) -> Result<Self> {
        let mut merges = reciprocal::merges(points, labels, device)?;
        merges.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        Ok(Self { rows: points.len(), merges })
    }

    /// How many clusters are left once every merge under `cost` is made.
    pub fn count_at(&self, cost: f64) -> usize {
        self.rows - self.merges.partition_point(|merge| merge.cost < cost)
    }

    /// How clear the cut into `count` clusters is: the log of the next merge's cost over the last one's. None at either
    /// end of the tree.
    pub fn gap_at(&self, count: usize) -> Option<f64> {
        let made = self.rows.checked_sub(count)?;
        let (last, next) = (self.merges.get(made.checked_sub(1)?)?.cost, self.merges.get(made)?.cost);
        (last >= 0.0 && next > 0.0).then(|| (next / last.max(f64::EPSILON * next)).ln())
    }

    /// A value for each merge, which `join` makes of those of its two parts and its cost.
    pub(super) fn fold<T: Copy>(&self, mut leaves: Vec<T>, join: impl Fn(T, T, f64) -> T) -> Vec<T> {
        let mut parents: Vec<usize> = (0..self.rows).collect();
        let merge = |merge: &Merge| {
            let (a, b) = (root(&mut parents, merge.a), root(&mut parents, merge.b));
            (parents[b], leaves[a]) = (a, join(leaves[a], leaves[b], merge.cost));
            leaves[a]
        };
        self.merges.iter().map(merge).collect()
    }

    /// Each row's cluster when `count` are left, or as few as can be, numbered by first row.
    pub fn cut(&self, count: usize) -> Vec<usize> {
        let rows = self.rows;
        let mut parents: Vec<usize> = (0..rows).collect();
        let forced = self.merges.iter().take_while(|merge| merge.cost < 0.0).count();
        for merge in self.merges.iter().take(rows.saturating_sub(count.max(1)).max(forced)) {
            let (a, b) = (root(&mut parents, merge.a), root(&mut parents, merge.b));
            parents[a.max(b)] = a.min(b);
        }
        let (mut clusters, mut fresh) = (Vec::with_capacity(rows), 0..);
        for row in 0..rows {
            let first = root(&mut parents, row);
            clusters.extend(if first == row { fresh.next() } else { Some(clusters[first]) });
        }
        clusters
    }
}

fn root(parents: &mut [usize], mut node: usize) -> usize {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}

#[cfg(test)]
mod tests;
