//! Stanford Cars and ImageNet's development kit, which describe their images in MATLAB files.

use std::panic::catch_unwind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use matrw::{MatVariable, MatlabType};

use super::{Listed, Part, from_one, known, read};

/// The elements of an array of cells or structures.
fn elements(root: &Path, file: &str, variable: &str) -> Result<Vec<MatVariable>> {
    let mut bytes = read(root, file)?;
    // The library wants a comma in the header's free text, where SciPy writes none.
    if bytes.starts_with(b"MATLAB 5.0 MAT-file P") {
        bytes[19..21].copy_from_slice(b", ");
    }
    // The library panics on some damaged files.
    let loaded = catch_unwind(|| matrw::load_matfile_from_u8(&bytes).ok()).ok().flatten();
    let array = loaded.ok_or_else(|| anyhow!("{file} is damaged"))?.take(variable);
    Ok(match array.with_context(|| format!("{file} has no {variable}"))? {
        MatVariable::CellArray(array) => array.value,
        MatVariable::StructureArray(array) => array.value,
        single => vec![single],
    })
}

fn text(value: &MatVariable) -> Result<String> {
    match value.numeric_type() {
        Some(MatlabType::UTF8(letters) | MatlabType::UTF16(letters)) => Ok(letters.iter().collect()),
        Some(MatlabType::U16(units)) => Ok(String::from_utf16(units)?),
        Some(MatlabType::U8(bytes)) => Ok(String::from_utf8(bytes.clone())?),
        _ => bail!("a name is not text"),
    }
}

/// A place from 0, for a number from 1. MATLAB stores a number in the least type that holds it.
fn place(value: &MatVariable) -> Result<usize> {
    let number = match value.numeric_type() {
        Some(MatlabType::U8(numbers)) => numbers.first().map(u8::to_string),
        Some(MatlabType::U16(numbers)) => numbers.first().map(u16::to_string),
        Some(MatlabType::I32(numbers)) => numbers.first().map(i32::to_string),
        Some(MatlabType::I64(numbers)) => numbers.first().map(i64::to_string),
        Some(MatlabType::F64(numbers)) => numbers.first().map(f64::to_string),
        _ => None,
    };
    from_one(&number.context("a class has no number")?)
}

pub fn cars(root: &Path, part: Part) -> Result<Listed> {
    const TEST: &str = "cars_test_annos_withlabels.mat";
    let classes = elements(root, "devkit/cars_meta.mat", "class_names")?.iter().map(text).collect::<Result<_>>()?;
    // The test labels are a download of their own, which people put in either place.
    let (file, folder) = match part {
        Part::Train => ("devkit/cars_train_annos.mat".into(), "cars_train"),
        Part::Test if root.join(TEST).exists() => (TEST.into(), "cars_test"),
        Part::Test => (format!("devkit/{TEST}"), "cars_test"),
    };
    let row = |image: &MatVariable| Ok((format!("{folder}/{}", text(&image["fname"])?), place(&image["class"])?));
    let rows = elements(root, &file, "annotations")?.iter().map(row).collect::<Result<_>>()?;
    Ok(Listed { classes, known: known::CARS.into(), rows, encoded: None })
}

/// Each synset's place in the development kit's numbering, and its WordNet id.
pub fn synsets(root: &Path, file: &str) -> Result<Vec<(usize, String)>> {
    let synset = |entry: &MatVariable| Ok((place(&entry["ILSVRC2012_ID"])?, text(&entry["WNID"])?));
    elements(root, file, "synsets")?.iter().map(synset).collect()
}
