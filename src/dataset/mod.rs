//! Sources: listing them, hiding labels for a benchmark, and turning their images into views.

mod benchmarks;
mod cells;
mod decode;
mod folder;
mod held_out;
mod label_file;
mod labels;
mod sheet;
mod split;
mod table;
mod vectors;
mod view;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{ArrayRef, StringArray};
use rayon::prelude::*;

pub use label_file::Provenance;
pub use sheet::csv_cell;
pub use vectors::Failures;
pub use view::View;

use benchmarks::{Benchmark, Part};

use crate::config::{ByteSize, Protocol, Settings};
use crate::progress::Reporter;
use crate::store::{Cache, Digest, tables};

/// The right class of each row, for scoring. It comes apart from the [`Dataset`], so whatever is given only that
/// cannot depend on it.
pub struct Truth(pub StringArray);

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
    Files(Vec<PathBuf>),
    Memory(Vec<Vec<u8>>),
    Tables(cells::Cells),
}

/// A row's encoded image or its embedding's f32 bytes, or else why it has none.
pub type Content = Result<Vec<u8>, String>;

fn read_file(path: &std::path::Path) -> Content {
    const LARGEST: u64 = 512_000_000;
    if path.metadata().is_ok_and(|file| file.len() > LARGEST) {
        return Err(format!("is over the limit of {}", ByteSize(LARGEST)));
    }
    fs::read(path).map_err(|error| format!("cannot be read: {error}"))
}

fn digest_of(content: &Content) -> Digest {
    Digest::of(content.as_deref().unwrap_or_default())
}

impl Dataset {
    /// Lists and hashes `source.path`, and applies the labels file and the split. It makes the source's paths absolute.
    pub fn open(settings: &mut Settings, cache: &Cache, reporter: &dyn Reporter) -> Result<(Self, Option<Truth>)> {
        Self::open_part(settings, Part::Train, cache, reporter)
    }

    fn open_part(
        settings: &mut Settings,
        part: Part,
        cache: &Cache,
        reporter: &dyn Reporter,
    ) -> Result<(Self, Option<Truth>)> {
        let source = &mut settings.source;
        ensure!(
            !source.path.as_os_str().is_empty(),
            "there is no source; pass --data PATH, or set source.path in the pipeline"
        );
        source.path = source.path.canonicalize().with_context(|| {
            format!("cannot open the source {}; give a folder of images or a Parquet file", source.path.display())
        })?;
        if !source.labels.as_os_str().is_empty() {
            source.labels = source
                .labels
                .canonicalize()
                .with_context(|| format!("cannot open the labels file {}", source.labels.display()))?;
        }
        let (benchmark, mut published) = (Benchmark::at(&source.path), None);
        let listing = if benchmark.is_some() { folder::Listing::default() } else { folder::list(&source.path)? };
        let label_file = label_file::find(
            source,
            listing.others.iter().chain(&listing.tables).filter(|_| !listing.images.is_empty()),
        )?;
        let (mut dataset, mut truth) = if let Some(benchmark) = benchmark {
            reporter.note(&format!(
                "reading the {} images of {}",
                if part == Part::Train { "training" } else { "test" },
                benchmark.name
            ));
            let (dataset, known) = benchmark.open(&source.path, part, cache)?;
            published = Some(known);
            (dataset, None)
        } else if listing.images.is_empty() && source.path.is_file() {
            let hint = "a source is a folder of images, a Parquet file or a folder of Parquet files";
            table::open(source, vec![source.path.clone()], cache).context(hint)?
        } else if listing.images.is_empty() && !listing.tables.is_empty() {
            table::open(source, table::choose_files(source, listing.tables)?, cache)?
        } else {
            (folder::open(source, listing, label_file.as_deref(), cache, reporter)?, None)
        };
        ensure!(!dataset.labels.is_empty(), "{} has no rows", source.path.display());
        dataset.check_ids()?;
        if let Some(path) = label_file {
            let own = label_file::apply(&mut dataset, &path, source, reporter);
            truth = own.with_context(|| format!("cannot take labels from {}", path.display()))?.or(truth);
        }
        labels::warn_of_lookalikes(&dataset.labels, reporter);
        if settings.split.protocol != Protocol::None {
            truth = Some(Truth(dataset.labels.iter().map(Option::as_deref).collect()));
            split::hide_labels(&mut dataset.labels, &settings.split, published)?;
        }
        Ok((dataset, truth))
    }

    fn check_ids(&self) -> Result<()> {
        let (ids, mut seen) = (tables::as_text(&self.ids)?, HashMap::new());
        for (row, id) in ids.iter().enumerate() {
            let id = id.with_context(|| {
                format!("row {row} has no id; fill it in, or name another column in source.columns.id")
            })?;
            if let Some(first) = seen.insert(id, row) {
                bail!(
                    "rows {first} and {row} both have the id {id:?}; make ids unique, or name another column \
                     in source.columns.id"
                );
            }
        }
        Ok(())
    }

    pub fn all_rows(&self) -> Vec<usize> {
        (0..self.labels.len()).collect()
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
    pub fn file(&self, row: usize) -> Option<&std::path::Path> {
        match &self.origin {
            Origin::Files(paths) => Some(&paths[row]),
            _ => None,
        }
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
            Origin::Files(paths) => on_all_cores(&|row| read_file(&paths[row])),
            Origin::Memory(images) => on_all_cores(&|row| Ok(images[row].clone())),
            Origin::Tables(cells) => cells.read(rows, &mut |row, content| checked(hashed(row, content))),
        }
    }
}
