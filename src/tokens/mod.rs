//! From images to tokens: feeding the model, and keeping what it gives where training can read it.

mod budget;
mod feed;
mod source;

pub use budget::{Budget, Placement, Workload};
pub use feed::{Feed, Pace};
pub use source::{Maker, Sample, TokenSource};
