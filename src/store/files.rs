//! Writing files so that a crash leaves the old one or the new one, never a part.

use std::fs::{self, File, Permissions};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// The folder that marks an output or a cache as ours. A source skips whatever holds one.
pub const MARKER: &str = ".newkind";
pub(super) const UNFINISHED: &str = ".unfinished-";

pub(super) fn temporary_in(folder: &Path) -> io::Result<NamedTempFile> {
    // tempfile's own mode is private, and a cache may be shared.
    tempfile::Builder::new().prefix(UNFINISHED).make_in(folder, |path| File::create_new(path))
}

pub(super) fn commit(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder(path.parent().unwrap_or(Path::new(".")))
}

/// Gives a file the permissions of a new one, whichever library wrote it, and syncs it. Windows syncs only through a
/// handle that can write.
pub(super) fn settle(path: &Path, usual: Permissions) -> io::Result<()> {
    fs::set_permissions(path, usual)?;
    File::options().write(true).open(path)?.sync_all()
}

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Has `write` fill a file beside `path`, then syncs and renames it.
pub fn replace_file(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let replace = || -> Result<()> {
        let path = std::path::absolute(path)?;
        let file = temporary_in(path.parent().unwrap_or(&path))?;
        write(file.path())?;
        Ok(commit(file, &path)?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_file(path, |temporary| Ok(fs::write(temporary, bytes)?))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Removes a folder that may not exist, and makes it again, empty.
pub(super) fn empty_folder(path: &Path) -> io::Result<()> {
    if path.exists() {
        fs::remove_dir_all(path)?;
    }
    fs::create_dir_all(path)
}

/// Removes what killed writers left in `folder`, and returns its size. No writer may be at work there.
pub fn remove_unfinished(folder: &Path) -> io::Result<u64> {
    let mut freed = 0;
    for file in fs::read_dir(folder)? {
        let file = file?;
        if file.file_name().to_string_lossy().starts_with(UNFINISHED) {
            freed += file.metadata()?.len();
            fs::remove_file(file.path())?;
        }
    }
    Ok(freed)
}
