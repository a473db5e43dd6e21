//! Fixed-size records by image content, in immutable, memory-mapped packs.
//!
//! A pack is its records, then their images' digests. Its name is the hash of all that.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use memmap2::Mmap;
use rayon::prelude::*;
use tempfile::NamedTempFile;

use super::files::{commit, temporary_in};
use super::tables::GROUP_VALUES;
use super::{Area, Cache, Digest, Entry};
use crate::kernels::Rows;
use crate::progress::SaveTimer;

const DIGEST: usize = size_of::<Digest>();
/// A pack of this many bytes is sealed, so that its records can be read while more are computed.
const FULL_PACK: usize = 1 << 28;

/// The records that one function of an image has given so far.
pub struct Series {
    entry: Entry,
    pub record_size: usize,
    records: HashMap<Digest, Bytes>,
    maps: Vec<Arc<Mmap>>,
    open_pack: Option<OpenPack>,
    timer: SaveTimer,
}

/// Some saved records, which another thread can read while the series grows.
pub struct Snapshot {
    records: Vec<Bytes>,
    maps: Vec<Arc<Mmap>>,
}

impl Snapshot {
    /// Copies of some `values` of some `records`, read as f32. Reading them leaves nothing resident.
    pub fn rows(&self, records: Range<usize>, values: Range<usize>) -> Rows {
        let mut rows = Rows { values: Vec::with_capacity(records.len() * values.len()), width: values.len() };
        for records in self.records[records].chunks(512) {
            records
                .iter()
                .for_each(|record| rows.values.extend_from_slice(&bytemuck::cast_slice(record)[values.clone()]));
            release(&self.maps);
        }
        rows
    }
}

fn release(_maps: &[Arc<Mmap>]) {
    #[cfg(unix)]
    for map in _maps {
        // SAFETY: the map is of a file that never changes, so its pages come back as they were.
        let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

struct OpenPack {
    file: NamedTempFile,
    hasher: blake3::Hasher,
    images: Vec<Digest>,
}

struct Pack {
    path: PathBuf,
    map: Arc<Mmap>,
    bytes: Bytes,
    record_size: usize,
}

struct Shared(Arc<Mmap>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Pack {
    fn map(path: PathBuf, record_size: usize) -> Result<Self> {
        // SAFETY: a pack is never written after it gets its name.
        let map = Arc::new(unsafe { Mmap::map(&File::open(&path)?) }?);
        Ok(Self { path, bytes: Bytes::from_owner(Shared(map.clone())), map, record_size })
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
        let maps = whole.into_iter().map(|pack| pack.map).collect();
        Ok(Self { entry, record_size, records, maps, open_pack: None, timer: SaveTimer::start() })
    }

    /// A record that has been saved.
    pub fn get(&self, image: Digest) -> Option<&Bytes> {
        self.records.get(&image)
    }

    /// Those of `rows` whose image has no record.
    pub fn missing(&self, rows: &[usize], images: &[Digest]) -> Vec<usize> {
        rows.iter().copied().filter(|&row| self.get(images[row]).is_none()).collect()
    }

    /// Hands on the records of `rows`, a row group's worth at a time.
    pub fn scan(
        &self,
        rows: &[usize],
        images: &[Digest],
        mut visit: impl FnMut(&[usize], Rows) -> Result<()>,
    ) -> Result<()> {
        let mut groups = rows.chunks((GROUP_VALUES * size_of::<f32>() / self.record_size).max(1));
        groups.try_for_each(|rows| visit(rows, self.rows(rows.iter().map(|&row| images[row]))?))
    }

    /// Copies of some images' records, as rows of f32. Reading them leaves nothing resident.
    pub fn rows(&self, images: impl IntoIterator<Item = Digest>) -> Result<Rows> {
        let records = self.snapshot(images)?;
        Ok(records.rows(0..records.records.len(), 0..self.record_size / size_of::<f32>()))
    }

    pub fn snapshot(&self, images: impl IntoIterator<Item = Digest>) -> Result<Snapshot> {
        let record = |image| self.get(image).cloned().context("a feature is missing from the cache");
        Ok(Snapshot { records: images.into_iter().map(record).collect::<Result<_>>()?, maps: self.maps.clone() })
    }

    /// Gives back the memory that reading records made resident.
    pub fn release(&self) {
        release(&self.maps);
    }

    /// A failure loses the records since the last save.
    pub fn append(&mut self, image: Digest, record: &[u8]) -> Result<()> {
        assert_eq!(record.len(), self.record_size);
        let mut pack = match self.open_pack.take() {
            Some(pack) => pack,
            None => {
                OpenPack { file: temporary_in(&self.entry.path)?, hasher: blake3::Hasher::new(), images: Vec::new() }
            }
        };
        pack.images.push(image);
        pack.write(record)?;
        self.open_pack = Some(pack);
        Ok(())
    }

    /// A record for each image, saved when that is due.
    pub fn append_rows(&mut self, images: impl Iterator<Item = Digest>, records: &Rows) -> Result<()> {
        images.zip(records.iter()).try_for_each(|(image, record)| self.append(image, bytemuck::cast_slice(record)))?;
        self.save_if_due()
    }

    pub fn save_if_due(&mut self) -> Result<()> {
        let is_full = self.open_pack.as_ref().is_some_and(|pack| pack.images.len() * self.record_size >= FULL_PACK);
        if is_full || self.timer.is_due() { self.save() } else { Ok(()) }
    }

    /// Seals what has been appended into a pack.
    pub fn save(&mut self) -> Result<()> {
        let Some(mut pack) = self.open_pack.take() else { return Ok(()) };
        pack.write(&pack.images.iter().flat_map(|image| image.0).collect::<Vec<_>>())?;
        let path = self.entry.path.join(pack_name(Digest(pack.hasher.finalize().into())));
        commit(pack.file, &path).with_context(|| format!("cannot write {}", path.display()))?;
        let pack = Pack::map(path, self.record_size)?;
        self.records.extend(pack.records());
        self.maps.push(pack.map);
        Ok(())
    }
}

/// A run that is stopped, or fails, keeps what it has computed if it can.
impl Drop for Series {
    fn drop(&mut self) {
        let _ = self.save();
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
    fn no_cut_or_flipped_pack_gives_a_record() {
        use rand::RngExt;
        let (folder, rng) = (tempfile::tempdir().unwrap(), &mut crate::kernels::seeded(0, "packs"));
        let (cache, images) = (Cache::at(folder.path()).unwrap(), [b"a", b"b", b"c"].map(|name| Digest::of(name)));
        let open = || Series::open(&cache, Area::Banks, Digest::of(b"key"), 8, &images, false).unwrap();
        let mut series = open();
        images.iter().for_each(|&image| series.append(image, &[7; 8]).unwrap());
        series.save().unwrap();
        let path = packs_in(&series.entry.path, 8).unwrap().remove(0).path;
        let whole = fs::read(&path).unwrap();
        for case in 0..crate::kernels::testing::cases(400) {
            let (mut bytes, at) = (whole.clone(), rng.random_range(0..whole.len()));
            match case % 3 {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << rng.random_range(0..8),
                _ => bytes.insert(at, rng.random()),
            }
            fs::write(&path, bytes).unwrap();
            assert!(images.iter().all(|&image| open().get(image).is_none()), "case {case}");
        }
    }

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
