//! SimGCD's own settings, at its authors' values.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Simgcd {
    /// Of the terms on labelled rows. The others get the rest of 1.
    pub supervised_weight: f64,
    pub entropy_weight: f64,
    pub teacher_start: f64,
    pub teacher_end: f64,
    pub teacher_warmup: f64,
}

impl Default for Simgcd {
    fn default() -> Self {
        Self {
            supervised_weight: 0.35,
            entropy_weight: 2.0,
            teacher_start: 0.07,
            teacher_end: 0.04,
            teacher_warmup: 0.15,
        }
    }
}
