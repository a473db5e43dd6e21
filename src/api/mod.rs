//! Discovery on what a program has in memory.

mod discovery;
mod embed;
mod embeddings;
mod model;

pub use discovery::Discovery;
pub use embed::embed;
pub use embeddings::{Embeddings, labels_from_arrow};
pub use model::Model;
