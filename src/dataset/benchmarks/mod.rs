//! The papers' benchmarks, as their authors distribute them. Rows keep the order that the published splits draw from.

mod cifar;
mod known;
mod listing;
mod lists;
mod matlab;
mod trees;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Dataset, Image};
use crate::store::{Cache, tables};
pub use listing::Part;
use listing::{Listed, from_one, lines, read};

type Reader = fn(&Path, Part) -> Result<Listed>;

/// A file that marks a layout, the benchmark's name, and its reader.
const LAYOUTS: [(&str, &str, Reader); 10] = [
    ("batches.meta", "CIFAR-10", cifar::ten_pickled),
    ("batches.meta.txt", "CIFAR-10", cifar::ten_binary),
    ("meta", "CIFAR-100", cifar::hundred_pickled),
    ("fine_label_names.txt", "CIFAR-100", cifar::hundred_binary),
    ("image_class_labels.txt", "CUB-200-2011", lists::cub),
    ("data/images_variant_trainval.txt", "FGVC-Aircraft", lists::aircraft),
    ("devkit/cars_meta.mat", "Stanford Cars", matlab::cars),
    ("car_data/car_data/train", "Stanford Cars", trees::cars),
    ("small-train", "Herbarium19", trees::herbarium),
    ("train/n01440764", "ImageNet-100", trees::imagenet),
];

/// The published known classes, if `labels` are those of Stanford Cars, whose own order is not the sorted one.
pub fn known_by_name(labels: &[Option<String>]) -> Option<Vec<String>> {
    let classes = Vec::from_iter(BTreeSet::from_iter(labels.iter().flatten().cloned()));
    Some(trees::known_cars(&classes)?.into_iter().map(|class| classes[class].clone()).collect())
}

pub struct Benchmark {
    pub name: &'static str,
    read: Reader,
}

impl Benchmark {
    pub fn at(root: &Path) -> Option<Self> {
        // The pickled CIFAR-100 has only plain names.
        let is_marked = |mark: &str| match mark {
            "meta" => ["meta", "train"].iter().all(|name| root.join(name).is_file()),
            // Imagenette and other subsets start with the same class.
            "train/n01440764" => root.join(mark).exists() && trees::is_imagenet(root),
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
        let images = match encoded {
            Some(images) => images.into_iter().map(Image::Bytes).collect(),
            None => rows.iter().map(|row| Image::File(root.join(&row.0))).collect(),
        };
        let scope = root.join(if part == Part::Train { "train" } else { "test" });
        let dataset =
            Dataset::of_images(tables::texts(rows.iter().map(|row| Some(&row.0))), labels, images, &scope, cache);
        Ok((dataset, known.into_iter().filter_map(|class| classes.get(class).cloned()).collect()))
    }
}

#[cfg(test)]
mod tests;
