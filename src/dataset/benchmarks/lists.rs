//! CUB-200-2011 and FGVC-Aircraft, which list their images in text files.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result};

use super::{Listed, Part, from_one, known, lines};

/// Each line's first word, and the rest.
fn pairs(root: &Path, name: &str) -> Result<Vec<(String, String)>> {
    let split = |line: String| {
        let (key, rest) = line.split_once(' ').with_context(|| format!("{name} has the odd line {line:?}"))?;
        Ok((key.into(), rest.trim().into()))
    };
    lines(root, name)?.into_iter().map(split).collect()
}

pub fn cub(root: &Path, part: Part) -> Result<Listed> {
    let by_image = |name| pairs(root, name).map(HashMap::<_, _>::from_iter);
    let (class_of, is_training) = (by_image("image_class_labels.txt")?, by_image("train_test_split.txt")?);
    let mut rows = Vec::new();
    for (image, path) in pairs(root, "images.txt")? {
        let (class, flag) = class_of
            .get(&image)
            .zip(is_training.get(&image))
            .with_context(|| format!("image {image} has no class or no split"))?;
        if (flag == "1") == (part == Part::Train) {
            rows.push((format!("images/{path}"), from_one(class)?));
        }
    }
    let classes = pairs(root, "classes.txt")?.into_iter().map(|(_, name)| name).collect();
    Ok(Listed { classes, known: known::CUB.into(), rows, encoded: None })
}

/// By variant. Training takes the validation images too, as the papers do.
pub fn aircraft(root: &Path, part: Part) -> Result<Listed> {
    let training = pairs(root, "data/images_variant_trainval.txt")?;
    let classes: Vec<String> =
        training.iter().map(|pair| pair.1.clone()).collect::<BTreeSet<_>>().into_iter().collect();
    let images = if part == Part::Train { training } else { pairs(root, "data/images_variant_test.txt")? };
    let row =
        |(image, variant)| (format!("data/images/{image}.jpg"), classes.binary_search(&variant).unwrap_or(usize::MAX));
    Ok(Listed { rows: images.into_iter().map(row).collect(), classes, known: known::AIRCRAFT.into(), encoded: None })
}
