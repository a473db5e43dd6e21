//! What one row holds.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::config::ByteSize;
use crate::store::Digest;

/// One image, in any format that a source may hold.
#[derive(Clone, Debug)]
pub enum Image {
    /// A file.
    File(PathBuf),
    /// What such a file holds.
    Bytes(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Images,
    Embeddings,
}

impl Kind {
    /// What rows are called in messages.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Embeddings => "embeddings",
        }
    }
}

/// A row's encoded image or its embedding's f32 bytes, or else why it has none.
pub type Content = Result<Vec<u8>, String>;

/// Why each row that cannot be used cannot.
pub type Failures = HashMap<usize, String>;

pub fn read_file(path: &Path) -> Content {
    const LARGEST: u64 = 512_000_000;
    if path.metadata().is_ok_and(|file| file.len() > LARGEST) {
        return Err(format!("is over the limit of {}", ByteSize(LARGEST)));
    }
    fs::read(path).map_err(|error| format!("cannot be read: {error}"))
}

pub fn digest_of(content: &Content) -> Digest {
    Digest::of(content.as_deref().unwrap_or_default())
}
