//! What a method is, what it is given and what it returns.

use anyhow::Result;

use super::{AskedSchedule, Encoder, Epoch, Facts, Trainer, Tuned};
use crate::cluster::{Labels, Rows};
use crate::config::Views;
use crate::store::Ingredients;

/// It is implemented by a method's own settings, once none of them is `"auto"`.
pub trait Method {
    /// The same settings as a user gives them.
    type Asked;
    /// The keys that must be above 0, and those that must be at most 1.
    const POSITIVE: &[&str];
    const FRACTIONS: &[&str];
    /// Whether it builds on the guided clustering, so that the survey can say how often it will be right.
    const IS_GUIDED: bool = false;

    /// Replaces each `"auto"`.
    fn settle(own: &mut Self::Asked, schedule: &mut AskedSchedule, facts: &Facts);
    fn train(&self, job: &Job) -> Result<Trained>;

    /// How many images of a batch go through the whole last block.
    fn whole_images(&self) -> usize {
        0
    }
}

/// Which part of a backbone trains.
#[derive(Clone, Copy)]
pub enum Unfrozen {
    FromFirstBlock,
    LastBlock,
}

/// The model and the data together, as a method sees them.
pub trait Backbone {
    /// An encoder that starts from `tuned`, over `views` views of some of the job's rows.
    fn encoder(&self, tuned: &Tuned, part: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>>;
    /// Everything that such an encoder depends on, but for `tuned`, `part` and `views`.
    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients;
}

/// All that a method is given. No truth is part of it.
pub struct Job<'a> {
    /// What the clusters are formed around.
    pub labels: &'a Labels,
    /// The same without a model's guesses. No loss takes a guess for a label.
    pub trusted: &'a Labels,
    pub classes: usize,
    pub backbone: &'a dyn Backbone,
    pub trainer: Trainer<'a>,
}

impl Job<'_> {
    /// Of a phase that has a prototype for every class.
    pub fn ingredients(&self, phase: &str, rows: &[usize]) -> Ingredients {
        self.backbone.ingredients(phase, rows).value("classes", self.classes).value("all labels", &self.labels.of_row)
    }
}

pub struct Trained {
    pub tuned: Tuned,
    /// One unit-length row for each class.
    pub prototypes: Rows,
    /// The known classes that no unlabelled row is to be given.
    pub absent: Vec<usize>,
    pub history: Vec<Epoch>,
}
