//! Grouping embeddings, and matching the groups to known classes.

mod gmm;
mod guided;
pub mod kmeans;
mod labels;
mod matching;
mod metric;
pub mod neighbours;
mod pockets;
mod products;
mod prototypes;
mod spectral;
pub mod ward;

use anyhow::{Result, ensure};
use candle_core::Device;

pub use guided::{Guide, guiding_neighbours, neighbour_count};
pub use labels::Labels;
pub use matching::{Table, best_matching};
pub use metric::Metric;
pub use neighbours::{ON_CPU, distinct_neighbours, nearest_neighbours};
pub use products::map_products;
pub use prototypes::{
    Choice, Prototypes, centroids, choose_prototypes, known_first, nearest_prototypes, ordered_centroids,
};

use crate::config::Clusterer;
pub use crate::kernels::Rows;
use crate::kernels::seeded;

impl Clusterer {
    pub fn reads_labels(self) -> bool {
        matches!(self, Self::Guided | Self::SemiWard | Self::SemiKmeans)
    }
}

/// How to partition some rows.
#[derive(Clone, Copy, Debug)]
pub struct Clustering<'a> {
    pub clusterer: Clusterer,
    pub count: usize,
    pub seed: u32,
    /// Where the large products are taken.
    pub device: &'a Device,
}

impl Clustering<'_> {
    /// The metric that this clusterer wants its points in, if any.
    pub fn metric(self, points: &Rows, labels: &Labels) -> Option<Metric> {
        (self.clusterer == Clusterer::Guided).then(|| Metric::fit(points, labels))
    }

    /// Each row's cluster, below `count`. An absent class's labelled rows are a cluster by themselves, and of the
    /// others none is empty. Only the guided and the semi-supervised clusterers read the other labels.
    pub fn partition(self, points: &Rows, labels: &Labels) -> Result<Vec<usize>> {
        self.partition_among(None, points, labels)
    }

    /// The same. The rows' [`guiding_neighbours`], if they are at hand, spare a search where no class is absent.
    pub fn partition_among(
        self,
        neighbours: Option<Vec<Vec<usize>>>,
        points: &Rows,
        labels: &Labels,
    ) -> Result<Vec<usize>> {
        let (rows, present) = labels.present();
        let count = self.count.saturating_sub(labels.absent.len());
        if rows.len() == points.len() {
            return Self { count, ..self }.partition_all(neighbours.filter(|_| count == self.count), points, &present);
        }
        let own = |class: usize| count + labels.absent.partition_point(|&absent| absent < class);
        let mut clusters: Vec<usize> = labels.of_row.iter().map(|class| class.map_or(0, own)).collect();
        let found = Self { count, ..self }.partition_all(None, &points.select(&rows), &present)?;
        rows.into_iter().zip(found).for_each(|(row, cluster)| clusters[row] = cluster);
        Ok(clusters)
    }

    fn partition_all(self, neighbours: Option<Vec<Vec<usize>>>, points: &Rows, labels: &Labels) -> Result<Vec<usize>> {
        let (count, device, rng) = (self.count, self.device, &mut seeded(self.seed, "clustering"));
        ensure!(
            (labels.known.max(1)..=points.len()).contains(&count),
            "cannot make {count} clusters of {} rows with {} known classes",
            points.len(),
            labels.known
        );
        ensure!(points.is_finite(), "cannot cluster values that are not finite");
        let mut clusters = match self.clusterer {
            Clusterer::Guided => {
                let neighbours = neighbours.map_or_else(|| guiding_neighbours(points, labels, count, device), Ok)?;
                Guide::among(neighbours, points, labels, device)?.partition(points, labels, count)?
            }
            Clusterer::Ward => ward::Tree::build(points, device)?.cut(count),
            Clusterer::SemiWard => ward::Tree::from_classes(points, labels, device)?.cut(count),
            Clusterer::Kmeans => kmeans::kmeans(points, None, count, rng, device)?.clusters,
            Clusterer::SemiKmeans => kmeans::kmeans(points, Some(labels), count, rng, device)?.clusters,
            Clusterer::Gmm => gmm::gmm(points, count, rng, device)?,
            Clusterer::Spectral => spectral::spectral(points, count, rng, device)?,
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
    fn an_absent_class_takes_no_unlabelled_row() {
        // Blob 0 is labelled as two classes, of which the first is absent.
        let of_row = (0..90).map(|row| (row % 3 == 0 && row < 60).then_some(row % 2)).collect();
        let (points, labels) = (testing::blobs(3, 30, 8, 0.1), Labels { absent: vec![0], ..Labels::new(of_row, 2) });
        let clusters = Clustering { clusterer: Clusterer::Guided, count: 4, seed: 0, device: &Device::Cpu }
            .partition(&points, &labels)
            .unwrap();
        assert!((0..90).all(|row| (clusters[row] == 3) == (labels.of_row[row] == Some(0))));
        assert!((60..90).all(|row| clusters[row] == clusters[3 + row % 3]));
    }

    #[cfg(feature = "cuda")]
    #[test]
    fn on_cuda_every_clusterer_gives_the_cpus_partition_and_ward_its_merges() -> Result<()> {
        use Clusterer::*;
        let (engine, points) =
            (crate::kernels::testing::gpu(crate::config::Precision::F16), testing::blobs(7, 79, 21, 0.6));
        let labels = Labels::new((0..553).map(|row| (row < 140 && row % 7 < 3).then_some(row % 7)).collect(), 3);
        for clusterer in [Guided, Ward, SemiWard, Kmeans, SemiKmeans, Gmm, Spectral] {
            let on = |device| Clustering { clusterer, count: 7, seed: 0, device }.partition(&points, &labels);
            assert_eq!(on(&engine.device)?, on(&Device::Cpu)?, "{clusterer:?}");
        }
        // Near-copies that f32 cannot tell apart need the long lists, which take several passes.
        let mut close = points.select(&Vec::from_iter((0..200).map(|row| row % 2)));
        close.values.iter_mut().zip(&points.values).for_each(|(value, noise)| *value += 1e-5 * noise);
        for points in [points, close] {
            let merges = |device| ward::Tree::by_reciprocal_neighbours(&points, device).map(|tree| tree.merges);
            assert_eq!(merges(&engine.device)?, merges(&Device::Cpu)?);
        }
        Ok(())
    }

    #[test]
    fn every_clusterer_fills_every_cluster_even_of_identical_rows() {
        for clusterer in [
            Clusterer::Guided,
            Clusterer::Ward,
            Clusterer::SemiWard,
            Clusterer::Kmeans,
            Clusterer::SemiKmeans,
            Clusterer::Gmm,
            Clusterer::Spectral,
        ] {
            for (points, count) in [
                (testing::blobs(1, 2, 4, 1.0), 2),
                (testing::blobs(2, 20, 4, 0.0), 5),
                (testing::blobs(7, 1, 4, 1.0), 7),
            ] {
                let labels = Labels::new((0..points.len()).map(|row| (row == 0).then_some(0)).collect(), 1);
                let clusters =
                    Clustering { clusterer, count, seed: 0, device: &Device::Cpu }.partition(&points, &labels).unwrap();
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
