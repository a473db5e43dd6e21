//! Grouping embeddings, and matching the groups to known classes.

mod count;
mod gmm;
mod kmeans;
mod matching;
mod neighbours;
mod prototypes;
mod spectral;
pub mod ward;

use anyhow::{Result, ensure};

pub use count::estimate_classes;
pub use matching::{Table, best_matching};
pub use neighbours::nearest_neighbours;
pub use prototypes::{Choice, centroids, clusters_to_prototypes, known_first, nearest_prototypes};

use crate::config::Clusterer;
pub use crate::kernels::Rows;
use crate::kernels::seeded;

/// Which known class, if any, each row is labelled with.
#[derive(Clone, Debug)]
pub struct Labels {
    pub of_row: Vec<Option<usize>>,
    /// The number of known classes.
    pub known: usize,
}

impl Labels {
    pub fn select(&self, rows: &[usize]) -> Self {
        Self { of_row: rows.iter().map(|&row| self.of_row[row]).collect(), known: self.known }
    }

    /// Each labelled row with its class.
    pub fn labelled(&self) -> impl Iterator<Item = (usize, usize)> {
        self.of_row.iter().enumerate().filter_map(|(row, class)| Some((row, (*class)?)))
    }

    /// How many labelled rows of each class are in each cluster.
    fn against(&self, clusters: &[usize], count: usize) -> Table {
        Table::count(self.known, count, self.labelled().map(|(row, class)| (class, clusters[row])))
    }
}

/// How to partition some rows.
#[derive(Clone, Copy, Debug)]
pub struct Clustering {
    pub clusterer: Clusterer,
    pub count: usize,
    pub seed: u32,
}

impl Clustering {
    /// Each row's cluster, below `count`. No cluster is empty. Only semi-supervised k-means reads the labels.
    pub fn partition(self, points: &Rows, labels: &Labels) -> Result<Vec<usize>> {
        let (count, rng) = (self.count, &mut seeded(self.seed, "clustering"));
        ensure!(
            (labels.known.max(1)..=points.len()).contains(&count),
            "cannot make {count} clusters of {} rows with {} known classes",
            points.len(),
            labels.known
        );
        ensure!(points.values.iter().all(|value| value.is_finite()), "cannot cluster values that are not finite");
        let mut clusters = match self.clusterer {
            Clusterer::Ward => ward::Tree::build(points)?.cut(count),
            Clusterer::Kmeans => kmeans::kmeans(points, None, count, rng).clusters,
            Clusterer::SemiKmeans => kmeans::kmeans(points, Some(labels), count, rng).clusters,
            Clusterer::Gmm => gmm::gmm(points, count, rng),
            Clusterer::Spectral => spectral::spectral(points, count, rng),
        };
        // An empty cluster has no centroid, so it takes a row from one that can spare it.
        let mut sizes = vec![0; count];
        clusters.iter().for_each(|&cluster| sizes[cluster] += 1);
        let mut empty: Vec<usize> = (0..count).filter(|&cluster| sizes[cluster] == 0).collect();
        for cluster in &mut clusters {
            if let Some(fresh) = empty.pop_if(|_| sizes[*cluster] > 1) {
                sizes[std::mem::replace(cluster, fresh)] -= 1;
            }
        }
        Ok(clusters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_clusterer_fills_every_cluster_even_of_identical_rows() {
        for clusterer in
            [Clusterer::Ward, Clusterer::Kmeans, Clusterer::SemiKmeans, Clusterer::Gmm, Clusterer::Spectral]
        {
            for (points, count) in [
                (testing::blobs(1, 2, 4, 1.0), 2),
                (testing::blobs(2, 20, 4, 0.0), 5),
                (testing::blobs(7, 1, 4, 1.0), 7),
            ] {
                let labels =
                    Labels { of_row: (0..points.len()).map(|row| (row == 0).then_some(0)).collect(), known: 1 };
                let clusters = Clustering { clusterer, count, seed: 0 }.partition(&points, &labels).unwrap();
                assert!(
                    clusters.len() == points.len() && (0..count).all(|cluster| clusters.contains(&cluster)),
                    "{clusterer:?}"
                );
            }
        }
    }
}

#[cfg(test)]
pub mod testing {
    use super::Rows;
    use crate::kernels::testing::random;

    /// Unit-length points around `classes` centres. Row `i` belongs to class `i % classes`.
    pub fn blobs(classes: usize, each: usize, width: usize, noise: f64) -> Rows {
        let spread = (random("spread", (each, classes, width)) * noise).unwrap();
        let points = spread.broadcast_add(&random("centres", (classes, width))).unwrap();
        Rows::from_tensor(&points.reshape(((), width)).unwrap()).unwrap().into_unit()
    }
}
