//! CIFAR-10 and CIFAR-100, in their Python and binary versions.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::{ImageFormat, Rgb, RgbImage};
use serde_pickle::{DeOptions, HashableValue, Value};

use super::{Listed, Part, lines, read};

const SIDE: usize = 32;
/// An image is its red, green and blue planes.
const BYTES: usize = 3 * SIDE * SIDE;

/// Each image's class and planes.
type Batch = Vec<(usize, Vec<u8>)>;

fn listed(
    classes: Vec<String>,
    known: usize,
    files: &[String],
    batch: impl Fn(&str) -> Result<Batch>,
) -> Result<Listed> {
    let (mut rows, mut encoded) = (Vec::new(), Vec::new());
    for file in files {
        for (row, (class, planes)) in batch(file).with_context(|| format!("{file} is damaged"))?.into_iter().enumerate()
        {
            let pixel = |x: u32, y: u32| Rgb([0, 1, 2].map(|c| planes[(c * SIDE + y as usize) * SIDE + x as usize]));
            let mut bytes = Cursor::new(Vec::new());
            RgbImage::from_fn(SIDE as u32, SIDE as u32, pixel).write_to(&mut bytes, ImageFormat::Bmp)?;
            rows.push((format!("{file}:{row}"), class));
            encoded.push(bytes.into_inner());
        }
    }
    Ok(Listed { classes, known: (0..known).collect(), rows, encoded: Some(encoded) })
}

fn files_of_ten(part: Part, ending: &str) -> Vec<String> {
    match part {
        Part::Train => (1..=5).map(|number| format!("data_batch_{number}{ending}")).collect(),
        Part::Test => vec![format!("test_batch{ending}")],
    }
}

fn files_of_hundred(part: Part, ending: &str) -> Vec<String> {
    vec![format!("{}{ending}", if part == Part::Train { "train" } else { "test" })]
}

/// A record is `labels` bytes, of which the last is the class, and then the image.
fn binary(root: &Path, file: &str, labels: usize) -> Result<Batch> {
    let bytes = read(root, file)?;
    ensure!(bytes.len().is_multiple_of(labels + BYTES), "it is cut short");
    Ok(bytes
        .chunks_exact(labels + BYTES)
        .map(|record| (record[labels - 1].into(), record[labels..].to_vec()))
        .collect())
}

pub fn ten_binary(root: &Path, part: Part) -> Result<Listed> {
    listed(lines(root, "batches.meta.txt")?, 5, &files_of_ten(part, ".bin"), |file| binary(root, file, 1))
}

pub fn hundred_binary(root: &Path, part: Part) -> Result<Listed> {
    listed(lines(root, "fine_label_names.txt")?, 80, &files_of_hundred(part, ".bin"), |file| binary(root, file, 2))
}

/// A pickled dictionary. Nothing in it is run: an object is read as the plain values that would restore it.
struct Pickled(BTreeMap<HashableValue, Value>);

impl Pickled {
    fn read(root: &Path, file: &str) -> Result<Self> {
        match serde_pickle::value_from_slice(&read(root, file)?, DeOptions::new().replace_unresolved_globals())? {
            Value::Dict(entries) => Ok(Self(entries)),
            _ => bail!("{file} holds no dictionary"),
        }
    }

    /// A list, or a NumPy array's state. Python 2 wrote text as bytes.
    fn items(&self, key: &str) -> Result<&[Value]> {
        let keys = [HashableValue::Bytes(key.into()), HashableValue::String(key.into())];
        match keys.iter().find_map(|key| self.0.get(key)) {
            Some(Value::List(items) | Value::Tuple(items)) => Ok(items),
            _ => bail!("it has no list of {key}"),
        }
    }

    fn names(&self, key: &str) -> Result<Vec<String>> {
        let name = |value: &Value| match value {
            Value::Bytes(bytes) => Ok(String::from_utf8_lossy(bytes).into()),
            Value::String(text) => Ok(text.clone()),
            _ => bail!("its {key} are not text"),
        };
        self.items(key)?.iter().map(name).collect()
    }

    fn batch(&self, labels: &str) -> Result<Batch> {
        let (labels, Some(Value::Bytes(planes))) = (self.items(labels)?, self.items("data")?.last()) else {
            bail!("its data are not an array of bytes");
        };
        ensure!(
            planes.len() == labels.len() * BYTES,
            "it has {} labels and {} bytes of images",
            labels.len(),
            planes.len()
        );
        let image = |(label, planes): (&Value, &[u8; BYTES])| match label {
            Value::I64(class) => Ok((usize::try_from(*class)?, planes.to_vec())),
            _ => bail!("its labels are not numbers"),
        };
        labels.iter().zip(planes.as_chunks::<BYTES>().0).map(image).collect()
    }
}

pub fn ten_pickled(root: &Path, part: Part) -> Result<Listed> {
    let classes = Pickled::read(root, "batches.meta")?.names("label_names")?;
    listed(classes, 5, &files_of_ten(part, ""), |file| Pickled::read(root, file)?.batch("labels"))
}

pub fn hundred_pickled(root: &Path, part: Part) -> Result<Listed> {
    let classes = Pickled::read(root, "meta")?.names("fine_label_names")?;
    listed(classes, 80, &files_of_hundred(part, ""), |file| Pickled::read(root, file)?.batch("fine_labels"))
}
