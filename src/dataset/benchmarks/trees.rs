//! The benchmarks that have a folder for each class.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Listed, Part, from_one, known, lines, matlab};
use crate::dataset::folder::{list, relative_name};
use crate::dataset::formats::is_named;
use crate::dataset::split::numpy_choice;

/// The names of the folders in `folder`, sorted as text.
fn class_folders(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let folders = entries.flatten().filter(|entry| entry.path().is_dir());
    let mut names: Vec<String> = folders.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.retain(|name| !name.starts_with(['.', '_', '@']));
    names.sort();
    Ok(names)
}

fn images_by_folder(root: &Path, part: &str, classes: &[String]) -> Result<Vec<(String, usize)>> {
    let (present, mut rows) = (class_folders(&root.join(part))?, Vec::new());
    for (class, name) in classes.iter().enumerate().filter(|(_, name)| present.contains(name)) {
        rows.extend(list(&root.join(part).join(name))?.images.iter().map(|path| (relative_name(path, root), class)));
    }
    Ok(rows)
}

/// Its test labels are not public, so the papers score on the validation images.
pub fn herbarium(root: &Path, part: Part) -> Result<Listed> {
    let classes = class_folders(&root.join("small-train"))?;
    let rows = images_by_folder(root, if part == Part::Train { "small-train" } else { "small-validation" }, &classes)?;
    Ok(Listed { classes, known: known::HERBARIUM.into(), rows, encoded: None })
}

/// The places of the published known classes among `classes`, if it has them all. A folder spells `C/V` as `C-V`.
pub fn known_cars(classes: &[String]) -> Option<Vec<usize>> {
    known::CAR_NAMES.lines().map(|name| classes.iter().position(|class| is_named(class, name))).collect()
}

/// As the Semantic Shift Benchmark downloads it.
pub fn cars(root: &Path, part: Part) -> Result<Listed> {
    let classes = class_folders(&root.join("car_data/car_data/train"))?;
    let known = known_cars(&classes).context("some of its classes are missing")?;
    let folder = if part == Part::Train { "car_data/car_data/train" } else { "car_data/car_data/test" };
    Ok(Listed { rows: images_by_folder(root, folder, &classes)?, classes, known, encoded: None })
}

pub fn is_imagenet(root: &Path) -> bool {
    class_folders(&root.join("train")).is_ok_and(|classes| classes.len() == 1000)
}

/// The papers' draw of 100 classes, of which the first 50 are known. The validation images are the test split.
pub fn imagenet(root: &Path, part: Part) -> Result<Listed> {
    let all = class_folders(&root.join("train"))?;
    let mut drawn = numpy_choice(0, all.len(), 100);
    drawn.sort_unstable();
    let classes: Vec<String> = drawn.into_iter().map(|i| all[i].clone()).collect();
    let rows = match part {
        Part::Train => images_by_folder(root, "train", &classes)?,
        Part::Test if class_folders(&root.join("val"))?.is_empty() => loose_validation(root, &classes)?,
        Part::Test => images_by_folder(root, "val", &classes)?,
    };
    Ok(Listed { classes, known: (0..50).collect(), rows, encoded: None })
}

/// The validation images as distributed: in one folder, with their classes in the development kit.
fn loose_validation(root: &Path, classes: &[String]) -> Result<Vec<(String, usize)>> {
    const KIT: &str = "ILSVRC2012_devkit_t12/data";
    let synsets: HashMap<usize, String> = matlab::synsets(root, &format!("{KIT}/meta.mat"))?.into_iter().collect();
    let mut rows = Vec::new();
    for (line, number) in lines(root, &format!("{KIT}/ILSVRC2012_validation_ground_truth.txt"))?.iter().zip(1..) {
        let synset = synsets.get(&from_one(line)?).with_context(|| format!("there is no synset {line}"))?;
        rows.extend(classes.binary_search(synset).map(|class| (format!("val/ILSVRC2012_val_{number:08}.JPEG"), class)));
    }
    Ok(rows)
}
