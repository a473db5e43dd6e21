//! Everything that is kept on disk: the cache, the output folder and Parquet tables.

mod cache;
mod digest;
mod files;
mod memo;
mod output;
mod packs;
mod patches;
mod seal;
mod state;
mod step;
pub mod tables;

pub use cache::{Area, CHECKPOINT, Cache, Entry, Freed};
pub use digest::Digest;
pub use files::{MARKER, read_json, remove_unfinished, replace_file, write_atomically, write_json};
pub use memo::Memo;
pub use output::Output;
pub use packs::Series;
pub use patches::PatchFiles;
pub use seal::{is_sealed_table, sealed, unsealed, write_sealed_table};
pub use state::{SETTINGS, State};
pub use step::{Ingredients, Record, Step};

/// The version of every stored format. It is part of each cache key, and an output folder records it.
pub const FORMAT: u32 = 2;
