//! From images to tokens and features: feeding the model, and keeping what it gives where training can read it.

mod bank;
mod budget;
mod features;
mod feed;
mod images;
mod machine;
mod recorder;
mod source;

pub use bank::Bank;
pub use budget::{Budget, Placement, Workload};
pub use features::Features;
pub use feed::{Feed, Pace};
pub use images::{Images, Pretrained};
pub use machine::{Machine, Tools, is_gpu_in_sight};
pub use source::{Maker, Sample, TokenSource};
