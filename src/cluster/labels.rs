//! The labels of some rows, as numbers.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::seq::SliceRandom;

use super::Table;
use crate::kernels::{Rng, seeded};

/// Which known class, if any, each row is labelled with.
#[derive(Clone, Debug)]
pub struct Labels {
    pub of_row: Vec<Option<usize>>,
    /// The number of known classes.
    pub known: usize,
    /// The known classes that no unlabelled row belongs to, ascending.
    pub absent: Vec<usize>,
    /// The rows by their contents, so that no draw depends on how a source lists them. None if they are in order.
    pub order: Option<Arc<[usize]>>,
}

impl Labels {
    pub fn new(of_row: Vec<Option<usize>>, known: usize) -> Self {
        Self { of_row, known, absent: Vec::new(), order: None }
    }

    /// From each row's class name and a hash of its contents, with the known classes' names in sorted order.
    pub fn named<'a, Hash: Ord>(
        of_rows: impl Iterator<Item = Option<&'a str>> + Clone,
        content: impl Fn(usize) -> Hash,
    ) -> (Self, Vec<String>) {
        let names = Vec::from_iter(of_rows.clone().flatten().collect::<BTreeSet<_>>());
        let of_row: Vec<_> = of_rows.map(|label| names.binary_search(&label?).ok()).collect();
        let mut order = Vec::from_iter(0..of_row.len());
        order.sort_by_key(|&row| (content(row), of_row[row]));
        let labels = Self { order: Some(order.into()), ..Self::new(of_row, names.len()) };
        (labels, names.into_iter().map(String::from).collect())
    }

    pub fn rows_in_order(&self) -> Vec<usize> {
        self.order.as_deref().map_or_else(|| Vec::from_iter(0..self.of_row.len()), Vec::from)
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            absent: self.absent.clone(),
            ..Self::new(rows.iter().map(|&row| self.of_row[row]).collect(), self.known)
        }
    }

    /// With some `rows` unlabelled.
    pub fn without(&self, rows: &[usize]) -> Self {
        let mut labels = self.clone();
        rows.iter().for_each(|&row| labels.of_row[row] = None);
        labels
    }

    pub fn is_absent(&self, class: usize) -> bool {
        self.absent.binary_search(&class).is_ok()
    }

    /// With no class absent if that would leave the unlabelled rows none of `count` categories to go to.
    pub fn within(mut self, count: usize) -> Self {
        if self.absent.len() >= count {
            self.absent.clear();
        }
        self
    }

    /// The rows that are not of an absent class, and their labels with the other classes renumbered.
    pub fn present(&self) -> (Vec<usize>, Self) {
        let rows = (0..self.of_row.len()).filter(|&row| !self.of_row[row].is_some_and(|class| self.is_absent(class)));
        let renumbered = |class: usize| class - self.absent.partition_point(|&absent| absent < class);
        let (rows, of_row) = rows.map(|row| (row, self.of_row[row].map(renumbered))).unzip();
        (rows, Self::new(of_row, self.known - self.absent.len()))
    }

    /// Without the classes that have no labelled row, and with none absent.
    pub fn compacted(&self) -> Self {
        let empty = self.by_class().into_iter().enumerate().filter(|class| class.1.is_empty()).map(|class| class.0);
        Self { absent: empty.collect(), ..self.clone() }.present().1
    }

    pub fn unlabelled(&self) -> Vec<usize> {
        (0..self.of_row.len()).filter(|&row| self.of_row[row].is_none()).collect()
    }

    /// All rows in a drawn order, such that any first part is a fair sample, except that each class's first `floor`
    /// labelled rows come before all others.
    fn drawn_order(&self, floor: usize, rng: &mut Rng) -> Vec<usize> {
        let (mut rows, mut seen) = (self.rows_in_order(), vec![0; self.known]);
        rows.shuffle(rng);
        let mut is_early = |class: usize| {
            seen[class] += 1;
            seen[class] <= floor
        };
        let (early, late): (Vec<usize>, _) =
            rows.into_iter().partition(|&row| self.of_row[row].is_some_and(&mut is_early));
        [early, late].concat()
    }

    /// All rows in the order in which a sample of `size` takes them.
    pub fn drawn(&self, size: usize, seed: u32) -> Vec<usize> {
        self.drawn_order(self.floor(size), &mut seeded(seed, "sample"))
    }

    /// How many of each class's labelled rows a sample of `count` keeps, if it has them.
    pub fn floor(&self, count: usize) -> usize {
        (count / 4 / self.known.max(1)).clamp(1, 20)
    }

    /// `count` rows, ascending, in which no known class is missing.
    pub fn sample(&self, count: usize, rng: &mut Rng) -> Vec<usize> {
        let mut rows = self.drawn_order(self.floor(count), rng);
        rows.truncate(count);
        rows.sort_unstable();
        rows
    }

    /// Each known class's labelled rows.
    pub fn by_class(&self) -> Vec<Vec<usize>> {
        let mut rows = vec![Vec::new(); self.known];
        self.labelled().for_each(|(row, class)| rows[class].push(row));
        rows
    }

    /// Each labelled row with its class.
    pub fn labelled(&self) -> impl Iterator<Item = (usize, usize)> {
        self.of_row.iter().enumerate().filter_map(|(row, class)| Some((row, (*class)?)))
    }

    /// For each of `count` clusters, the class of a labelled row in it.
    pub fn in_clusters(&self, clusters: &[usize], count: usize) -> Vec<Option<usize>> {
        let mut classes = vec![None; count];
        self.labelled().for_each(|(row, class)| classes[clusters[row]] = Some(class));
        classes
    }

    /// How many labelled rows of each class are in each cluster.
    pub fn against(&self, clusters: &[usize], count: usize) -> Table {
        Table::count(self.known, count, self.labelled().map(|(row, class)| (class, clusters[row])))
    }
}
