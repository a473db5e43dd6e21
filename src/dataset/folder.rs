//! A folder of images, labelled by the names of its sub-folders.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use unicode_normalization::UnicodeNormalization;
use walkdir::{DirEntry, WalkDir};

use super::formats::{TABLE_ENDINGS, ending_of};
use super::parts::{check_one_split, is_chosen};
use super::{Dataset, Image, decode};
use crate::config::{LabelDepth, Source};
use crate::progress::Reporter;
use crate::store::{Cache, MARKER};

/// A file with one of these endings is meant as an image, so failing to read it is reported.
const IMAGE_ENDINGS: [&str; 22] = [
    "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "webp", "bmp", "tif", "tiff", "heic", "heif", "avif",
    "jxl", "jp2", "ppm", "pgm", "pbm", "tga", "psd",
];
/// Cameras' RAW files. Most start as a TIFF does, and only their thumbnail could be read.
const RAW_ENDINGS: [&str; 17] = [
    "3fr", "arw", "cr2", "cr3", "dcr", "dng", "erf", "iiq", "mef", "mos", "nef", "nrw", "orf", "pef", "raf", "rw2",
    "srw",
];
/// What systems and storage boxes leave among people's files, in any case.
const LITTER: [&str; 11] = [
    "__MACOSX",
    "@eaDir",
    "Thumbs.db",
    "desktop.ini",
    "$RECYCLE.BIN",
    "#recycle",
    "@Recycle",
    "#snapshot",
    "@Recently-Snapshot",
    "System Volume Information",
    "lost+found",
];

#[derive(Default)]
pub struct Listing {
    pub images: Vec<PathBuf>,
    pub tables: Vec<PathBuf>,
    pub raw: Vec<PathBuf>,
    pub others: Vec<PathBuf>,
}

fn is_passed_over(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_ours = || entry.file_type().is_dir() && entry.path().join(MARKER).exists();
    entry.depth() > 0
        && (name.starts_with('.') || LITTER.iter().any(|litter| name.eq_ignore_ascii_case(litter)) || is_ours())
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
        let ending = ending_of(&path);
        if TABLE_ENDINGS.contains(&&*ending) {
            listing.tables.push(path);
        } else if RAW_ENDINGS.contains(&&*ending) {
            listing.raw.push(path);
        } else if IMAGE_ENDINGS.contains(&&*ending) || starts_like_an_image(&path) {
            listing.images.push(path);
        } else {
            listing.others.push(path);
        }
    }
    Ok(listing)
}

/// A byte that is not UTF-8 becomes `%E9` or the like, so that two names never become one.
fn spelled(name: &OsStr) -> String {
    let piece = |chunk: std::str::Utf8Chunk| {
        chunk.invalid().iter().fold(chunk.valid().to_string(), |text, byte| format!("{text}%{byte:02X}"))
    };
    name.as_encoded_bytes().utf8_chunks().map(piece).collect()
}

pub fn relative_name(path: &Path, root: &Path) -> String {
    let root = if path == root { root.parent().unwrap_or(root) } else { root };
    let parts: Vec<_> = path.strip_prefix(root).unwrap_or(path).iter().map(spelled).collect();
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

/// How many bytes of folders all `ids` start with.
fn shared_folders(ids: &[String]) -> usize {
    let ends = ids[0].match_indices('/').map(|(at, _)| at + 1);
    ends.take_while(|&end| ids.iter().all(|id| id.starts_with(&ids[0][..end]))).last().unwrap_or(0)
}

/// `metadata` is the folder's own labels file.
pub fn open(
    source: &Source,
    Listing { mut images, tables, raw, others }: Listing,
    metadata: Option<&Path>,
    cache: &Cache,
    reporter: &dyn Reporter,
) -> Result<Dataset> {
    let (root, depth) = (&source.path, metadata.map_or(source.label_depth.given(), |_| Some(LabelDepth::Level(0))));
    ensure!(
        !images.is_empty(),
        "there are no images in {}; newkind reads JPEG, PNG, WebP, TIFF, BMP and GIF files, and tables{}",
        root.display(),
        if raw.is_empty() { "" } else { ", so export its RAW files as JPEG" }
    );
    let is_read = |path: &&PathBuf| metadata == Some(path) || source.labels == **path;
    let others = Vec::from_iter(others.iter().chain(&tables).filter(|path| !is_read(path)));
    for (what, ignored) in [("files that are not images", others), ("cameras' RAW files", raw.iter().collect())] {
        if let Some(first) = ignored.first() {
            reporter.note(&format!("{what}: {} ignored, such as {:?}", ignored.len(), relative_name(first, root)));
        }
    }
    images.retain(|path| source.prefix.is_empty() || is_chosen(&relative_name(path, root), &source.prefix));
    ensure!(!images.is_empty(), "no image in {} matches source.prefix, {:?}", root.display(), source.prefix);
    let ids: Vec<String> = images.iter().map(|path| relative_name(path, root)).collect();

    let has_labels_file = !source.labels.as_os_str().is_empty();
    if depth.is_none() && !has_labels_file {
        // A class may be called `test tube`.
        let top = ids.iter().filter_map(|id| Some(id.split_once('/')?.0));
        let top = top.filter(|folder| !folder.trim_end_matches(|c: char| !c.is_alphabetic()).contains([' ', '_', '-']));
        check_one_split(source, top, ", or if they are classes, set source.label_depth=1")?;
    }
    let chosen = if depth.is_none() && !source.prefix.is_empty() { shared_folders(&ids) } else { 0 };
    // A labels file makes it no matter which folder is the class.
    let label =
        |id: &String| label_of(&id[chosen..], depth).or_else(|error| has_labels_file.then_some(None).ok_or(error));
    let labels = ids.iter().map(label).collect::<Result<_>>()?;
    let images = images.into_iter().map(Image::File).collect();
    Ok(Dataset::of_images(crate::store::tables::texts(ids.iter().map(Some)), labels, images, root, cache))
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
