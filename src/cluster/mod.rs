//! Grouping embeddings, and matching the groups to known classes.

mod count;
mod matching;
mod neighbours;
mod prototypes;
pub mod ward;

use anyhow::Result;

pub use count::estimate_classes;
pub use matching::{Table, best_matching};
pub use neighbours::nearest_neighbours;
pub use prototypes::{centroids, clusters_to_prototypes, known_first, nearest_prototypes};

use crate::config::Clusterer;
pub use crate::kernels::Rows;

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

/// Each row's cluster, below `count`.
pub fn partition(clusterer: Clusterer, points: &Rows, count: usize) -> Result<Vec<usize>> {
    match clusterer {
        Clusterer::Ward => Ok(ward::Tree::build(points)?.cut(count)),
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
