//! New classes that hide in a known class's cluster.
//!
//! Labels fall all over their class. So a large branch of its cluster that next to none fell on is something else,
//! however alike it looks.

use candle_core::Device;
use rayon::prelude::*;

use super::neighbours::{ON_CPU, copy_cost};
use super::ward::Tree;
use super::{Labels, Rows};

/// The log of the odds against a branch's lacking labels by chance.
const LEAST_EVIDENCE: f64 = 9.0;
/// A pocket's share of labelled rows is under this much of its cluster's.
const MOST_LABELLED: f64 = 0.35;
/// A pocket has at least this much of an average class's rows.
const LEAST_SIZE: f64 = 0.2;
/// What is left of the cluster has at least this much of the usual number of unlabelled rows to a label. Otherwise it
/// is the labelled rows that keep to themselves, as when one burst of photos was labelled.
const LEAST_LEFT: f64 = 0.5;

/// Some rows of a cluster. Near-copies count as one.
#[derive(Clone, Copy)]
struct Branch {
    rows: usize,
    scatter: f64,
    labelled: f64,
    unlabelled: f64,
}

impl Branch {
    fn joined(self, other: Self, cost: f64, copy_cost: f64) -> Self {
        let (rows, scatter) = (self.rows + other.rows, self.scatter + other.scatter + cost);
        let (labelled, unlabelled) = (self.labelled + other.labelled, self.unlabelled + other.unlabelled);
        let count = if scatter < copy_cost * (rows - 1) as f64 { labelled + unlabelled } else { 1.0 };
        Self { rows, scatter, labelled: labelled / count, unlabelled: unlabelled / count }
    }

    fn share(self) -> f64 {
        self.labelled / (self.labelled + self.unlabelled)
    }

    /// The log likelihood ratio of this branch's having a share of its own within `whole`.
    fn evidence(self, whole: Self) -> f64 {
        let likelihood =
            |a: f64, b: f64| [a, b].map(|n| if n > 1e-9 { n * (n / (a + b)).ln() } else { 0.0 }).iter().sum::<f64>();
        likelihood(self.labelled, self.unlabelled)
            + likelihood(whole.labelled - self.labelled, whole.unlabelled - self.unlabelled)
            - likelihood(whole.labelled, whole.unlabelled)
    }
}

/// Of a class's `members`, the unlabelled rows of the branch that lacks labels most surely, with the evidence.
fn barest(points: &Rows, labels: &Labels, members: &[usize], copy_cost: f64) -> Option<(f64, Vec<usize>)> {
    let leaf = |&row: &usize| {
        let labelled = f64::from(u8::from(labels.of_row[row].is_some()));
        Branch { rows: 1, scatter: 0.0, labelled, unlabelled: 1.0 - labelled }
    };
    if members.len() < LEAST_EVIDENCE as usize {
        return None;
    }
    let tree = Tree::by_reciprocal_neighbours(&points.select(members), &Device::Cpu).expect(ON_CPU);
    let branches = tree.fold(members.iter().map(leaf).collect(), |a, b, cost| a.joined(b, cost, copy_cost));
    let whole = *branches.last()?;
    let bare = branches.iter().enumerate().filter(|(_, branch)| branch.share() < MOST_LABELLED * whole.share());
    let (evidence, merge) =
        bare.map(|(merge, branch)| (branch.evidence(whole), merge)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let clusters = tree.cut(members.len() - merge - 1);
    let inside = members.iter().zip(&clusters).filter(|&(_, &cluster)| cluster == clusters[tree.merges[merge].a]);
    let rows = inside.map(|(&row, _)| row).filter(|&row| labels.of_row[row].is_none());
    (evidence >= LEAST_EVIDENCE).then(|| (evidence, rows.collect()))
}

/// `labels` with each pocket in `count` clusters as one more class, if there are any. Pockets take at most half of
/// the new categories, rounded up.
pub fn as_classes(points: &Rows, labels: &Labels, clusters: &[usize], count: usize) -> Option<Labels> {
    let (classes, labelled) = (labels.in_clusters(clusters, count), labels.by_class());
    let room = classes.iter().filter(|class| class.is_none()).count().div_ceil(2);
    if room == 0 {
        return None;
    }
    let mut members = vec![Vec::new(); labels.known];
    clusters.iter().enumerate().for_each(|(row, &cluster)| classes[cluster].iter().for_each(|&c| members[c].push(row)));
    let per_label =
        |class: usize, less: usize| (members[class].len() - less) as f64 / labelled[class].len() as f64 - 1.0;
    let mut ratios: Vec<f64> =
        (0..labels.known).filter(|&c| !labelled[c].is_empty()).map(|c| per_label(c, 0)).collect();
    ratios.sort_by(f64::total_cmp);
    let (usual, copy_cost) = (*ratios.get(ratios.len().saturating_sub(1) / 2)?, f64::from(copy_cost(points, labels)));

    let of_class = |class: usize| Some((class, barest(points, labels, &members[class], copy_cost)?));
    let mut pockets: Vec<_> = (0..labels.known).into_par_iter().filter_map(of_class).collect();
    pockets.retain(|(_, (_, rows))| (rows.len() * count) as f64 >= LEAST_SIZE * points.len() as f64);
    // Where most classes have one, the labels are no fair draw, and say nothing by their absence.
    if 2 * pockets.len() > ratios.len() {
        return None;
    }
    pockets.retain(|(class, (_, rows))| per_label(*class, rows.len()) >= LEAST_LEFT * usual);
    pockets.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
    let mut extended = labels.clone();
    for (_, (_, rows)) in pockets.into_iter().take(room) {
        rows.into_iter().for_each(|row| extended.of_row[row] = Some(extended.known));
        extended.known += 1;
    }
    (extended.known > labels.known).then_some(extended)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    /// The rows found in pockets, of 8 blobs of 40 rows.
    fn found(points: &Rows, cluster_of_blob: [usize; 8], is_labelled: impl Fn(usize) -> bool) -> Vec<usize> {
        let clusters: Vec<usize> = (0..320).map(|row| cluster_of_blob[row % 8]).collect();
        let labels = Labels::new((0..320).map(|row| (row % 8 < 3 && is_labelled(row)).then_some(row % 8)).collect(), 3);
        let extended = as_classes(points, &labels, &clusters, cluster_of_blob.iter().max().unwrap() + 1);
        extended.map_or(Vec::new(), |labels| labels.by_class()[3..].concat())
    }

    #[test]
    fn a_blob_without_labels_is_found_in_a_known_cluster() {
        let points = blobs(8, 40, 32, 0.5);
        assert_eq!(found(&points, [0, 1, 2, 1, 3, 4, 5, 6], |row| row < 160), (3..320).step_by(8).collect::<Vec<_>>());
        assert!(found(&points, [0, 1, 2, 3, 4, 5, 6, 7], |row| row < 160).is_empty());
    }

    #[test]
    fn bursts_and_unfair_labels_make_no_pocket() {
        let (points, one_merged) = (blobs(8, 40, 32, 0.5), [0, 1, 2, 1, 3, 4, 5, 6]);
        let copies = points.select(&(0..320).map(|row| if row % 8 == 3 { 3 } else { row }).collect::<Vec<_>>());
        assert!(found(&copies, one_merged, |row| row < 160).is_empty(), "an unlabelled burst");
        assert!(found(&points, one_merged, |row| row < 160 || row % 8 == 1).is_empty(), "a labelled burst");
        assert!(found(&points, [0, 1, 2, 0, 1, 2, 3, 4], |row| row < 160).is_empty(), "a second scene of each class");
    }
}
