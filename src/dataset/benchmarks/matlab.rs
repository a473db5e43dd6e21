//! Stanford Cars and ImageNet's development kit, which describe their images in MATLAB files.

use std::panic::catch_unwind;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use matrw::{MatVariable, OwnedIndex};

use super::{Listed, Part, from_one, known, read};

/// The elements of an array of cells or structures.
fn elements(root: &Path, file: &str, variable: &str) -> Result<Vec<MatVariable>> {
    let bytes = read(root, file)?;
    // The library panics on some damaged files.
    let loaded = catch_unwind(|| matrw::load_matfile_from_u8(&bytes).ok()).ok().flatten();
    let array = loaded.ok_or_else(|| anyhow!("{file} is damaged"))?.take(variable);
    Ok(match array.with_context(|| format!("{file} has no {variable}"))? {
        array @ (MatVariable::CellArray(_) | MatVariable::StructureArray(_)) => {
            (0..array.dim().iter().product()).map(|i: usize| array.elem(i)).collect()
        }
        single => vec![single],
    })
}

fn text(value: &MatVariable) -> Result<String> {
    value.to_vec_char().map(String::from_iter).context("a name is not text")
}

/// A place from 0, for a number from 1. MATLAB stores a number in the least type that holds it.
fn place(value: &MatVariable) -> Result<usize> {
    let small = value.to_u8().map(f64::from).or(value.to_u16().map(f64::from)).or(value.to_i32().map(f64::from));
    let number = small.or(value.to_i64().map(|n| n as f64)).or(value.to_f64());
    from_one(&number.context("a class has no number")?.to_string())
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
    let row =
        |image: &MatVariable| Ok((format!("{folder}/{}", text(&image.elem("fname"))?), place(&image.elem("class"))?));
    let rows = elements(root, &file, "annotations")?.iter().map(row).collect::<Result<_>>()?;
    Ok(Listed { classes, known: known::CARS.into(), rows, encoded: None })
}

/// Each synset's place in the development kit's numbering, and its WordNet id.
pub fn synsets(root: &Path, file: &str) -> Result<Vec<(usize, String)>> {
    let synset = |entry: &MatVariable| Ok((place(&entry.elem("ILSVRC2012_ID"))?, text(&entry.elem("WNID"))?));
    elements(root, file, "synsets")?.iter().map(synset).collect()
}
