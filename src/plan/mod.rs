//! All of a run's settings, and the plan that they come to for some data.

mod check;
mod load;
mod resolve;
mod settings;

pub use resolve::{Grouping, Plan, Shape, usual_sample};
pub use settings::Settings;
