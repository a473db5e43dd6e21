//! Category discovery itself: from embeddings and some labels to a category for every row. Nothing here names a file.

mod assign;
mod bulk;
mod categories;
mod classifier;
mod clusters;
pub mod lineage;
mod points;
mod sample;
pub mod survey;
mod train;
mod trial;
mod unseen;

pub use assign::Assigning;
pub use categories::{Assignment, Categories, Category, CategoryKind, Found};
pub use classifier::{Classifier, under};
pub use points::Points;
use sample::Sample;
pub use train::{Learning, Learnt, Subject};
