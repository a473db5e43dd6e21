//! Hiding half of the known classes, so that the labels can judge how new classes fare.

use crate::cluster::Labels;

/// The known classes of even number, or those of odd.
#[derive(Clone, Copy)]
pub enum Half {
    Even,
    Odd,
}

impl Half {
    pub const BOTH: [Self; 2] = [Self::Even, Self::Odd];

    pub fn has(self, class: usize) -> bool {
        class % 2 == self as usize
    }

    pub fn classes(self, labels: &Labels) -> impl Iterator<Item = usize> {
        (self as usize..labels.known).step_by(2)
    }

    /// `labels` without this half's. The other classes keep their numbers.
    pub fn hidden(self, labels: &Labels) -> Labels {
        Labels::new(labels.of_row.iter().map(|class| class.filter(|&class| !self.has(class))).collect(), labels.known)
    }

    /// The labelled rows of each of this half's classes that has several.
    pub fn judged(self, labels: &Labels) -> Vec<Vec<usize>> {
        labels.by_class().into_iter().skip(self as usize).step_by(2).filter(|rows| rows.len() > 1).collect()
    }
}
