//! The five cached stages, and the [`Run`] that joins them to a source, the cache and an output folder.
//!
//! A stage is one struct of inputs. Its key is what that struct serialises to, and it is given nothing else to read.

pub mod classify;
mod cluster;
pub mod evaluate;
mod extract;
pub mod files;
mod finetune;
pub mod forecast;
mod open;
mod renumber;
mod report;
mod run;
mod source;
mod speed;
mod stage;
mod survey;

pub use run::{Outcome, Run, StageReport, Summary};
pub use stage::Stage;
