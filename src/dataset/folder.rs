//! A folder of images, labelled by the names of its sub-folders.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use unicode_normalization::UnicodeNormalization;
use walkdir::{DirEntry, WalkDir};

use super::{Dataset, Image, decode};
use crate::config::{LabelDepth, Source};
use crate::progress::Reporter;
use crate::store::{Cache, MARKER, tables};

/// A file with one of these endings is meant as an image, so failing to read it is reported.
const IMAGE_ENDINGS: [&str; 22] = [
    "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "webp", "bmp", "tif", "tiff", "heic", "heif", "avif",
    "jxl", "jp2", "ppm", "pgm", "pbm", "tga", "psd",
];
const LITTER: [&str; 4] = ["__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"];

#[derive(Default)]
pub struct Listing {
    pub images: Vec<PathBuf>,
    pub tables: Vec<PathBuf>,
    pub others: Vec<PathBuf>,
}

fn is_passed_over(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_ours = || entry.file_type().is_dir() && entry.path().join(MARKER).exists();
    entry.depth() > 0 && (name.starts_with('.') || LITTER.contains(&&*name) || is_ours())
}

fn starts_like_an_image(path: &Path) -> bool {
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(32).read_to_end(&mut head)).is_ok() && decode::is_image(&head)
}

/// The files under `root`, in sorted order.
pub fn list(root: &Path) -> Result<Listing> {
    let mut listing = Listing::default();
    for entry in
        WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(|e| !is_passed_over(e))
    {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(_) => continue,
            Err(error) if error.loop_ancestor().is_some() => continue,
            // A link to nothing is listed, and skipped when it is read.
            Err(error) => match error.path().filter(|path| path.is_symlink() && !path.exists()) {
                Some(link) => link.into(),
                None => return Err(error).with_context(|| format!("cannot list {}", root.display())),
            },
        };
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if ending == "parquet" {
            listing.tables.push(path);
        } else if IMAGE_ENDINGS.contains(&&*ending) || starts_like_an_image(&path) {
            listing.images.push(path);
        } else {
            listing.others.push(path);
        }
    }
    Ok(listing)
}

pub fn relative_name(path: &Path, root: &Path) -> String {
    let root = if path == root { root.parent().unwrap_or(root) } else { root };
    let parts: Vec<_> = path.strip_prefix(root).unwrap_or(path).iter().map(|part| part.to_string_lossy()).collect();
    parts.join("/")
}

fn label_of(id: &str, depth: Option<LabelDepth>) -> Result<Option<String>> {
    let mut folders: Vec<&str> = id.split('/').collect();
    folders.pop();
    let means_unlabelled =
        |name: &&str| matches!(name.to_lowercase().trim_start_matches('_'), "unlabeled" | "unlabelled");
    let label = match (depth, &folders[..]) {
        _ if folders.iter().any(means_unlabelled) => None,
        (None, [first, .., last]) => bail!(
            "{id:?} is {} folders deep, so its class could be {first:?} or {last:?}; say which with \
             --set source.label_depth=1 (the top folder), another number, or leaf (the folder that holds the file)",
            folders.len()
        ),
        (None | Some(LabelDepth::Leaf), _) => folders.last(),
        (Some(LabelDepth::Level(level)), _) => level.checked_sub(1).and_then(|index| folders.get(index)),
    };
    Ok(label.map(|label| label.nfc().collect()))
}

pub fn open(
    source: &Source,
    listing: Listing,
    label_file: Option<&Path>,
    cache: &Cache,
    reporter: &dyn Reporter,
) -> Result<Dataset> {
    let (root, depth) = (&source.path, label_file.map_or(source.label_depth.given(), |_| Some(LabelDepth::Level(0))));
    ensure!(
        !listing.images.is_empty(),
        "there are no images in {}; newkind reads JPEG, PNG, WebP, TIFF, BMP and GIF files, and Parquet tables",
        root.display()
    );
    let ignored: Vec<_> =
        listing.others.iter().chain(&listing.tables).filter(|path| label_file != Some(path)).collect();
    if let Some(first) = ignored.first() {
        reporter.note(&format!(
            "files that are not images: {} ignored, such as {:?}",
            ignored.len(),
            relative_name(first, root)
        ));
    }
    let ids: Vec<String> = listing.images.iter().map(|path| relative_name(path, root)).collect();
    let labels = ids.iter().map(|id| label_of(id, depth)).collect::<Result<_>>()?;
    let images = listing.images.into_iter().map(Image::File).collect();
    Ok(Dataset::of_images(tables::texts(ids.iter().map(Some)), labels, images, root, cache))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_come_from_folders() {
        let label = |id, depth| label_of(id, depth).unwrap();
        assert_eq!(label("cat/1.jpg", None).as_deref(), Some("cat"));
        for id in ["1.jpg", "_unlabeled/a/b/1.jpg", "Unlabelled/1.jpg", "site/_UNLABELED/1.jpg"] {
            assert_eq!(label(id, None), None);
        }
        assert!(label_of("train/cat/1.jpg", None).unwrap_err().to_string().contains("source.label_depth"));
        assert_eq!(label("a/b/c/1.jpg", Some(LabelDepth::Leaf)).as_deref(), Some("c"));
        assert_eq!(label("a/b/c/1.jpg", Some(LabelDepth::Level(2))).as_deref(), Some("b"));
        assert_eq!(label("a/1.jpg", Some(LabelDepth::Level(0))), None);
    }
}
