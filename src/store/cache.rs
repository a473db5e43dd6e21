//! The cache that all runs share: folders named by keys, their locks, and eviction.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Serialize;
use walkdir::WalkDir;

use super::files::{UNFINISHED, remove_unfinished};
use super::seal::unsealed;
use super::{Digest, MARKER, Memo};
use crate::config::{Auto, ByteSize};
use crate::error::Error;

/// The kinds of entry, in the order in which they are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Area {
    Banks,
    Checkpoints,
    Steps,
    Features,
}

impl Area {
    const ALL: [Self; 4] = [Self::Banks, Self::Checkpoints, Self::Steps, Self::Features];

    fn name(self) -> &'static str {
        ["banks", "checkpoints", "steps", "features"][self as usize]
    }

    /// What newkind wrote in the entry at `folder`. Anything else there is somebody's own.
    fn contents(self, folder: &Path) -> Vec<PathBuf> {
        let is_ours = |name: &str| match self {
            _ if name.starts_with(UNFINISHED) => true,
            Self::Banks | Self::Features => name.strip_suffix(".pack").is_some_and(is_key),
            Self::Checkpoints => name == CHECKPOINT,
            Self::Steps => name == FILES || name == RECORD,
        };
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        files.filter(|file| file.file_name().to_str().is_some_and(is_ours)).map(|file| file.path()).collect()
    }

    /// Removes that, and then the folder if it is empty.
    fn evict(self, folder: &Path) -> std::io::Result<()> {
        for path in self.contents(folder) {
            // Other programs call a file this too.
            if path.ends_with(CHECKPOINT) && !fs::read(&path).is_ok_and(|bytes| unsealed(&bytes).is_some()) {
                continue;
            }
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        let _ = fs::remove_dir(folder);
        Ok(())
    }
}

/// What an entry of [`Area::Checkpoints`] holds, which is [`sealed`](super::sealed).
pub const CHECKPOINT: &str = "checkpoint";
/// What an entry of [`Area::Steps`] holds.
pub(super) const FILES: &str = "files";
pub(super) const RECORD: &str = "record.json";

fn is_key(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// The folder in which runs keep their work, and share it.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

/// A folder in the cache that is not evicted while this lives. The lock dies with the process.
pub struct Entry {
    pub path: PathBuf,
    _lock: File,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Freed {
    pub entries: usize,
    pub bytes: u64,
    pub remaining_bytes: u64,
}

struct Listed {
    area: Area,
    used: SystemTime,
    path: PathBuf,
    bytes: u64,
}

fn size_of(area: Area, entry: &Path) -> u64 {
    (area.contents(entry).into_iter().flat_map(WalkDir::new).flatten())
        .filter_map(|file| file.metadata().ok())
        .filter(|m| m.is_file())
        .map(|m| m.len())
        .sum()
}

impl Cache {
    /// At `NEWKIND_CACHE`, or else in the user's cache folder.
    pub fn from_env() -> Result<Self, Error> {
        let chosen = std::env::var_os("NEWKIND_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let root = chosen.or_else(|| Some(dirs::cache_dir()?.join("newkind")));
        Self::at(root.context("there is no home folder to keep a cache in; set NEWKIND_CACHE")?)
    }

    /// At `root`, which is made if need be.
    pub fn at(root: impl Into<PathBuf>) -> Result<Self, Error> {
        let root = root.into();
        for folder in Area::ALL.map(Area::name).into_iter().chain([MARKER, "digests", "locks"]) {
            fs::create_dir_all(root.join(folder)).with_context(|| {
                format!("cannot make the cache at {}; set NEWKIND_CACHE to move it", root.display())
            })?;
        }
        Ok(Self { root })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The remembered digests of the files under `scope`.
    pub(crate) fn memo(&self, scope: &Path) -> Memo {
        Memo::open(self.root.join("digests").join(Digest::of(scope.as_os_str().as_encoded_bytes()).short()))
    }

    /// One file's digest, remembered while the file is unchanged.
    pub(crate) fn digest(&self, path: &Path) -> Result<Digest> {
        let memo = self.memo(&std::path::absolute(path)?);
        let digest = memo.digest(path).with_context(|| format!("cannot read {}", path.display()))?;
        memo.save();
        Ok(digest)
    }

    /// Where an entry is or would be. Only an [`Entry`] keeps it there.
    pub(crate) fn path(&self, area: Area, key: Digest) -> PathBuf {
        self.root.join(area.name()).join(key.short())
    }

    /// Locks live outside their entries, so that removing an entry cannot split its users over two files.
    fn lock_path(&self, entry: &Path) -> PathBuf {
        self.root.join("locks").join(entry.file_name().unwrap_or_default())
    }

    fn lock_file(&self, entry: &Path) -> std::io::Result<File> {
        File::options().read(true).write(true).create(true).truncate(false).open(self.lock_path(entry))
    }

    /// Opens an entry. Tokens are shared; for anything else this waits until no other run is at it.
    pub(crate) fn entry(&self, area: Area, key: Digest) -> Result<Entry> {
        let path = self.path(area, key);
        let open = || -> Result<File> {
            let (lock, shared) = (self.lock_file(&path)?, matches!(area, Area::Banks | Area::Features));
            if shared { lock.lock_shared() } else { lock.lock() }?;
            // The lock's time says when the entry was last used. Another user's file may refuse it.
            let _ = lock.set_modified(SystemTime::now());
            fs::create_dir_all(&path)?;
            if !shared {
                remove_unfinished(&path)?;
            }
            Ok(lock)
        };
        Ok(Entry { _lock: open().with_context(|| format!("cannot open {} in the cache", path.display()))?, path })
    }

    pub(crate) fn free_bytes(&self) -> Result<u64> {
        Ok(fs4::available_space(&self.root)?)
    }

    /// `cache.max_size` in bytes. `"auto"` is a quarter of what would be free without the cache.
    pub(crate) fn limit(&self, max_size: Auto<ByteSize>) -> Result<u64> {
        max_size.given().map_or_else(
            || {
                let used: u64 = self.list()?.iter().map(|entry| entry.bytes).sum();
                Ok(((self.free_bytes()? + used) / 4).next_multiple_of(1_000_000))
            },
            |size| Ok(size.0),
        )
    }

    fn list(&self) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for area in Area::ALL {
            for folder in fs::read_dir(self.root.join(area.name()))? {
                let (name, path) = folder.map(|folder| (folder.file_name(), folder.path()))?;
                // Only opening an entry makes its lock, so a folder without one is not ours.
                let used = fs::metadata(self.lock_path(&path)).and_then(|lock| lock.modified());
                if let Some(used) = used.ok().filter(|_| name.to_str().is_some_and(is_key)) {
                    listed.push(Listed { area, used, bytes: size_of(area, &path), path });
                }
            }
        }
        listed.sort_by_key(|entry| (entry.area, entry.used));
        Ok(listed)
    }

    /// Clears up after killed runs, then removes entries until `limit` bytes are left: banks first, and the least
    /// recently used first. Entries in use stay.
    pub(crate) fn trim(&self, limit: u64) -> Result<Freed> {
        let mut listed = self.list()?;
        let before: u64 = listed.iter().map(|entry| entry.bytes).sum();
        let mut freed = Freed { remaining_bytes: before, ..Freed::default() };
        for evicting in [false, true] {
            for entry in &mut listed {
                let lock = self.lock_file(&entry.path)?;
                if lock.try_lock().is_err() || !entry.path.exists() {
                    continue;
                }
                if !evicting {
                    let bytes = remove_unfinished(&entry.path)?.min(entry.bytes);
                    entry.bytes -= bytes;
                    freed.remaining_bytes -= bytes;
                } else if freed.remaining_bytes > limit || limit == 0 {
                    entry.area.evict(&entry.path)?;
                    freed.remaining_bytes -= entry.bytes.saturating_sub(size_of(entry.area, &entry.path));
                    freed.entries += 1;
                }
            }
        }
        Ok(Freed { bytes: before - freed.remaining_bytes, ..freed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_banks_go_first_and_entries_in_use_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        let fill = |area, name: &str, age: u64| {
            let entry = cache.entry(area, Digest::of(name.as_bytes())).unwrap();
            let file = if area == Area::Steps { RECORD.into() } else { format!("{}.pack", "0".repeat(32)) };
            fs::write(entry.path.join(file), [0; 100]).unwrap();
            entry._lock.set_modified(SystemTime::now() - std::time::Duration::from_secs(age)).unwrap();
            entry
        };
        let in_use = fill(Area::Banks, "in use", 40);
        let [step, old, recent] = [(Area::Steps, "step", 30), (Area::Banks, "old", 20), (Area::Banks, "recent", 10)]
            .map(|(a, n, t)| fill(a, n, t).path);
        let users = folder.path().join("banks/notes");
        fs::create_dir(&users).unwrap();

        assert_eq!(cache.trim(300).unwrap().bytes, 100);
        assert_eq!([&in_use.path, &step, &old, &recent].map(|path| path.exists()), [true, true, false, true]);
        assert_eq!(cache.trim(0).unwrap().remaining_bytes, 100);
        assert!(in_use.path.exists() && users.exists());
    }
}
