//! Fixed-size records by image content, in immutable, memory-mapped packs.
//!
//! A pack is its records, then their images' digests. Its name is the hash of all that.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;
use rayon::prelude::*;
use tempfile::NamedTempFile;

use super::files::{commit, temporary_in};
use super::{Area, Cache, Digest, Entry};
use crate::progress::SaveTimer;

const DIGEST: usize = size_of::<Digest>();

/// The records that one function of an image has given so far.
pub struct Series {
    entry: Entry,
    record_size: usize,
    records: HashMap<Digest, Bytes>,
    open_pack: Option<OpenPack>,
    timer: SaveTimer,
}

struct OpenPack {
    file: NamedTempFile,
    hasher: blake3::Hasher,
    images: Vec<Digest>,
}

struct Pack {
    path: PathBuf,
    bytes: Bytes,
    record_size: usize,
}

impl Pack {
    fn map(path: PathBuf, record_size: usize) -> Result<Self> {
        // SAFETY: a pack is never written after it gets its name.
        let bytes = Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(&path)?) }?);
        Ok(Self { path, bytes, record_size })
    }

    fn records(&self) -> impl Iterator<Item = (Digest, Bytes)> {
        let (size, count) = (self.record_size, self.bytes.len() / (self.record_size + DIGEST));
        let images = self.bytes[count * size..].as_chunks::<DIGEST>().0.iter().take(count);
        images.enumerate().map(move |(i, image)| (Digest(*image), self.bytes.slice(i * size..(i + 1) * size)))
    }

    /// Read through the file and not the map, so that checking a pack does not make it resident.
    fn is_whole(&self) -> bool {
        Digest::of_file(&self.path).is_ok_and(|digest| self.path.ends_with(pack_name(digest)))
    }
}

fn pack_name(digest: Digest) -> String {
    format!("{}.pack", digest.short())
}

fn packs_in(folder: &Path, record_size: usize) -> Result<Vec<Pack>> {
    let mut paths = fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "pack"));
    paths.sort();
    // Another run may remove a damaged pack at any moment.
    Ok(paths.into_iter().filter_map(|path| Pack::map(path, record_size).ok()).collect())
}

impl Series {
    /// Opens the packs that hold any of `images`. Damaged ones are removed, and with `discard` all of them are.
    pub fn open(
        cache: &Cache,
        area: Area,
        key: Digest,
        record_size: usize,
        images: &[Digest],
        discard: bool,
    ) -> Result<Self> {
        let (entry, wanted) = (cache.entry(area, key)?, images.iter().collect::<HashSet<_>>());
        let mut packs = packs_in(&entry.path, record_size)?;
        packs.retain(|pack| pack.records().any(|(image, _)| wanted.contains(&image)));
        let (whole, dropped): (Vec<Pack>, Vec<Pack>) =
            packs.into_par_iter().partition(|pack| !discard && pack.is_whole());
        for pack in dropped {
            // Another run may have been first.
            let _ = fs::remove_file(pack.path);
        }
        let records = whole.iter().flat_map(Pack::records).collect();
        Ok(Self { entry, record_size, records, open_pack: None, timer: SaveTimer::start() })
    }

    /// A record that has been saved.
    pub fn get(&self, image: Digest) -> Option<&Bytes> {
        self.records.get(&image)
    }

    pub fn append(&mut self, image: Digest, record: &[u8]) -> Result<()> {
        assert_eq!(record.len(), self.record_size);
        let pack = match &mut self.open_pack {
            Some(pack) => pack,
            empty => empty.insert(OpenPack {
                file: temporary_in(&self.entry.path)?,
                hasher: blake3::Hasher::new(),
                images: Vec::new(),
            }),
        };
        pack.images.push(image);
        pack.write(record)
    }

    pub fn save_if_due(&mut self) -> Result<()> {
        if self.timer.is_due() { self.save() } else { Ok(()) }
    }

    /// Seals what has been appended into a pack.
    pub fn save(&mut self) -> Result<()> {
        let Some(mut pack) = self.open_pack.take() else { return Ok(()) };
        pack.write(&pack.images.iter().flat_map(|image| image.0).collect::<Vec<_>>())?;
        let path = self.entry.path.join(pack_name(Digest(pack.hasher.finalize().into())));
        commit(pack.file, &path).with_context(|| format!("cannot write {}", path.display()))?;
        self.records.extend(Pack::map(path, self.record_size)?.records());
        Ok(())
    }
}

impl OpenPack {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).context("cannot write to the cache; free some disk, or move it with NEWKIND_CACHE")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_records_return_and_damaged_packs_do_not() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        let images = [b"a", b"b", b"c"].map(|name| Digest::of(name));
        let open = || Series::open(&cache, Area::Banks, Digest::of(b"key"), 4, &images, false).unwrap();
        let found = || images.map(|image| open().get(image).map(|record| record[0]));
        let mut series = open();
        for (i, image) in images.into_iter().enumerate() {
            series.save().unwrap();
            series.append(image, &[i as u8; 4]).unwrap();
        }
        assert_eq!(found(), [Some(0), Some(1), None]);

        let mut packs = packs_in(&series.entry.path, 4).unwrap();
        packs.retain(|pack| pack.bytes[0] == 1);
        fs::write(&packs[0].path, [&[9], &packs[0].bytes[1..]].concat()).unwrap();
        assert_eq!(found(), [Some(0), None, None]);
    }
}
