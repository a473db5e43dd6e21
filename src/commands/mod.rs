//! What can be done with runs besides executing one.

mod export;
mod naming;
mod predict;
mod shards;
mod slurm;
mod status;
mod sweep;

pub use export::{ExportAs, Exported, export};
pub use naming::default_output;
pub use predict::{Predicted, Share, predict, predict_share};
pub use shards::{Extracted, Shard};
pub use slurm::{Submitted, submit};
pub use status::Status;
pub use sweep::{Sweep, Swept, sweep};
