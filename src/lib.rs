//! Category discovery: given images of which some are labelled, give each of the rest a known class name or a new
//! category.
//!
//! From embeddings in memory:
//!
//! ```
//! use newkind::{Discovery, Embeddings};
//!
//! let embeddings = Embeddings::new(vec![1.0, 0.1, 1.0, 0.2, 0.1, 1.0, 0.2, 1.0], 2)?;
//! let model = Discovery::new().set("classes=2")?.fit(&embeddings, &[Some("cat"), None, None, None])?;
//! let names: Vec<&str> = model.assignments().iter().map(|row| &*model.categories()[row.category].name).collect();
//! assert_eq!(names, ["cat", "cat", "new-001", "new-001"]);
//! # Ok::<(), newkind::Error>(())
//! ```
//!
//! From a folder, through the cached stages that the command runs:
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
#![warn(missing_docs)]

mod api;
mod cli;
mod cluster;
mod commands;
mod config;
mod dataset;
mod discover;
mod error;
mod kernels;
mod methods;
mod metrics;
mod pipeline;
mod plan;
mod progress;
mod report;
mod store;
mod survey;
mod tokens;
mod vit;

pub use api::{Discovery, Embeddings, Model, embed, labels_from_arrow};
pub use cli::{Target, command};
pub use commands::{Predicted, predict};
pub use dataset::Image;
pub use discover::lineage::Changes;
pub use discover::{Assignment, Category, CategoryKind, Found};
pub use error::{Error, ErrorKind};
pub use metrics::Scores;
pub use pipeline::evaluate::{Metrics, TestScores};
pub use pipeline::{Outcome, Run, Stage, StageReport, Summary};
pub use plan::Settings;
pub use progress::{Reporter, Silent};
pub use store::Cache;
pub use survey::{Count, Trial};
