//! Category discovery: given images of which some are labelled, give each of the rest a known class name or a new
//! category.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use newkind::{Cache, Run, Settings, Silent, Stage};
//!
//! let mut settings = Settings::for_source("photos");
//! settings.set("classes=12")?;
//! let mut run = Run::open(settings, "runs/photos", Cache::from_env()?, Arc::new(Silent))?;
//! let summary = run.execute(Stage::Evaluate, &[])?;
//! println!("{:?}", summary.found);
//! # anyhow::Ok(())
//! ```

pub mod cluster;
pub mod config;
mod dataset;
mod kernels;
mod methods;
pub mod metrics;
mod progress;
mod report;
mod stages;
mod store;
mod tokens;
mod vit;

pub use config::Settings;
pub use progress::{Reporter, Silent, Stopped};
pub use stages::{
    ExportAs, Exported, Extracted, Found, Freshness, Metrics, Outcome, Predicted, Run, Shard, Share, Spread, Stage,
    StageReport, StageStatus, Status, Submitted, Summary, Sweep, Swept, TestScores, Variant, VariantScores,
    default_output, export, predict, submit, sweep,
};
pub use store::{Cache, Freed};
