//! The papers' benchmarks, as their authors distribute them. Rows keep the order that the published splits draw from.

mod cifar;
mod known;
mod lists;
mod matlab;
mod trees;

use std::path::Path;

use anyhow::{Context, Result};

use super::folder::{digests_of_files, relative_name};
use super::{Dataset, Kind, Origin};
use crate::store::{Cache, Digest, tables};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Train,
    Test,
}

struct Listed {
    /// In the benchmark's own order.
    classes: Vec<String>,
    /// The published known classes, as places in `classes`.
    known: Vec<usize>,
    /// Each image's path from the root, or its name if it is in `encoded`, and its class.
    rows: Vec<(String, usize)>,
    encoded: Option<Vec<Vec<u8>>>,
}

type Reader = fn(&Path, Part) -> Result<Listed>;

/// A file that marks a layout, the benchmark's name, and its reader.
const LAYOUTS: [(&str, &str, Reader); 9] = [
    ("batches.meta", "CIFAR-10", cifar::ten_pickled),
    ("batches.meta.txt", "CIFAR-10", cifar::ten_binary),
    ("meta", "CIFAR-100", cifar::hundred_pickled),
    ("fine_label_names.txt", "CIFAR-100", cifar::hundred_binary),
    ("image_class_labels.txt", "CUB-200-2011", lists::cub),
    ("data/images_variant_trainval.txt", "FGVC-Aircraft", lists::aircraft),
    ("devkit/cars_meta.mat", "Stanford Cars", matlab::cars),
    ("small-train", "Herbarium19", trees::herbarium),
    ("train/n01440764", "ImageNet-100", trees::imagenet),
];

pub struct Benchmark {
    pub name: &'static str,
    read: Reader,
}

impl Benchmark {
    pub fn at(root: &Path) -> Option<Self> {
        // The pickled CIFAR-100 has only plain names.
        let is_marked = |mark: &str| match mark {
            "meta" => ["meta", "train"].iter().all(|name| root.join(name).is_file()),
            _ => root.join(mark).exists(),
        };
        LAYOUTS.into_iter().find(|layout| is_marked(layout.0)).map(|(_, name, read)| Self { name, read })
    }

    /// The part, wholly labelled, and the names of the published known classes.
    pub fn open(&self, root: &Path, part: Part, cache: &Cache) -> Result<(Dataset, Vec<String>)> {
        let failure =
            || format!("cannot read {} as {}; unpack it again as it is distributed", root.display(), self.name);
        let Listed { classes, known, rows, encoded } = (self.read)(root, part).with_context(failure)?;
        let label = |(id, class): &(String, usize)| {
            classes.get(*class).cloned().map(Some).with_context(|| format!("{id:?} has a class that is not listed"))
        };
        let labels = rows.iter().map(label).collect::<Result<_>>().with_context(failure)?;
        let (digests, origin) = match encoded {
            Some(images) => (images.iter().map(|bytes| Digest::of(bytes)).collect(), Origin::Memory(images)),
            None => {
                let paths: Vec<_> = rows.iter().map(|row| root.join(&row.0)).collect();
                let scope = root.join(if part == Part::Train { "train" } else { "test" });
                (digests_of_files(&paths, &scope, cache), Origin::Files(paths))
            }
        };
        let ids = tables::texts(rows.iter().map(|row| Some(&row.0)));
        let dataset = Dataset { kind: Kind::Images, ids, labels, provenance: Vec::new(), digests, origin };
        Ok((dataset, known.into_iter().filter_map(|class| classes.get(class).cloned()).collect()))
    }
}

fn read(root: &Path, name: &str) -> Result<Vec<u8>> {
    let path = root.join(name);
    super::read_file(&path).map_err(|reason| anyhow::anyhow!("{} {reason}", relative_name(&path, root)))
}

/// The lines of a text file that hold anything.
fn lines(root: &Path, name: &str) -> Result<Vec<String>> {
    let bytes = read(root, name)?;
    Ok(encoding_rs::UTF_8
        .decode(&bytes)
        .0
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(String::from)
        .collect())
}

/// A class's place from 0, for its number from 1.
fn from_one(number: &str) -> Result<usize> {
    number
        .parse::<usize>()
        .ok()
        .and_then(|n| n.checked_sub(1))
        .with_context(|| format!("{number:?} is no class's number"))
}

#[cfg(test)]
mod tests;
