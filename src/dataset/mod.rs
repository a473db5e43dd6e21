//! Sources: listing them, hiding labels for a benchmark, and turning their images into views.

mod benchmarks;
mod cells;
mod columns;
mod content;
mod decode;
mod file_names;
mod folder;
mod formats;
mod label_file;
mod labels;
mod lists;
mod open;
mod parts;
mod split;
mod table;
mod vectors;
mod view;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use arrow_array::{ArrayRef, StringArray};
use rayon::prelude::*;

pub use content::{Content, Failures, Image, Kind};
use content::{digest_of, read_file};
pub use formats::csv_cell;
pub use labels::{Provenance, clean, read_labels};
pub use lists::{WIDEST, float_lists};
pub use vectors::check_embedding;
pub use view::View;

use crate::store::{Cache, Digest, tables};

/// The right class of each row, for scoring. It comes apart from the [`Dataset`], so whatever is given only that
/// cannot depend on it.
pub struct Truth(pub StringArray);

pub struct Dataset {
    pub kind: Kind,
    pub ids: ArrayRef,
    pub labels: Vec<Option<String>>,
    /// Of each row's label. It is empty unless a labels file says.
    pub provenance: Vec<Provenance>,
    /// Of each row's image file or embedding.
    pub digests: Vec<Digest>,
    origin: Origin,
}

enum Origin {
    Images(Vec<Image>),
    Tables(cells::Cells),
}

impl Dataset {
    /// The digests of files are remembered under `scope`. One that cannot be read has the digest of nothing, and gives
    /// its reason later.
    pub fn of_images(
        ids: ArrayRef,
        labels: Vec<Option<String>>,
        images: Vec<Image>,
        scope: &Path,
        cache: &Cache,
    ) -> Self {
        let memo = cache.memo(scope);
        let digest = |image: &Image| match image {
            Image::Bytes(bytes) => Digest::of(bytes),
            Image::File(path) => (memo
                .digests(path, || Ok(vec![Digest::of(&read_file(path).map_err(anyhow::Error::msg)?)])))
            .map_or(Digest::of(&[]), |digests| digests[0]),
        };
        let digests = images.par_iter().map(digest).collect();
        memo.save();
        Self { kind: Kind::Images, ids, labels, provenance: Vec::new(), digests, origin: Origin::Images(images) }
    }

    pub fn all_rows(&self) -> Vec<usize> {
        (0..self.labels.len()).collect()
    }

    /// Of the ids and the contents of some rows.
    pub fn digest_of(&self, rows: &[usize]) -> Result<Digest> {
        let ids = tables::as_text(&tables::take(&self.ids, rows)?)?;
        let of_ids = Digest::of_value(&(self.ids.data_type().to_string(), ids.iter().collect::<Vec<_>>()));
        let digests = rows.iter().map(|&row| self.digests[row]).chain([of_ids]);
        Ok(Digest::of(&Vec::from_iter(digests.flat_map(|digest| digest.0))))
    }

    /// None if the row has no label.
    pub fn origin_of(&self, row: usize) -> Option<Provenance> {
        self.labels[row].as_ref().map(|_| self.provenance.get(row).copied().unwrap_or_default())
    }

    /// One row's id, for a message.
    pub fn id(&self, row: usize) -> String {
        arrow_cast::display::array_value_to_string(&self.ids, row).unwrap_or_else(|_| format!("row {row}"))
    }

    /// For rows that have been read before.
    pub fn expect_none(&self, failed: &Failures) -> Result<()> {
        match failed.iter().min() {
            Some((&row, reason)) => bail!("{:?} could be read before, but now: {reason}", self.id(row)),
            None => Ok(()),
        }
    }

    /// A row's own file, if the source is a folder.
    pub fn file(&self, row: usize) -> Option<&Path> {
        let Origin::Images(images) = &self.origin else { return None };
        if let Image::File(path) = &images[row] { Some(path) } else { None }
    }

    /// Visits the contents of `rows`, which ascend. Contents that are not the listed ones stop it.
    pub fn read(&self, rows: &[usize], mut visit: impl FnMut(usize, Content) -> Result<()>) -> Result<()> {
        let hashed = |row: usize, content: Content| (row, digest_of(&content), content);
        let mut checked = |(row, digest, content): (usize, Digest, Content)| {
            ensure!(
                digest == self.digests[row],
                "{:?} changed during the run; run again to pick that up",
                self.id(row)
            );
            visit(row, content)
        };
        let mut on_all_cores = |content: &(dyn Fn(usize) -> Content + Sync)| {
            rows.chunks(8 * rayon::current_num_threads()).try_for_each(|rows| {
                let read: Vec<_> = rows.par_iter().map(|&row| hashed(row, content(row))).collect();
                read.into_iter().try_for_each(&mut checked)
            })
        };
        match &self.origin {
            Origin::Images(images) => on_all_cores(&|row| match &images[row] {
                Image::File(path) => read_file(path),
                Image::Bytes(bytes) => Ok(bytes.clone()),
            }),
            Origin::Tables(cells) => cells.read(rows, &mut |row, content| checked(hashed(row, content))),
        }
    }
}
