//! Class names from a table's column.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, Schema};
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use super::formats::is_untyped;
use crate::progress::Reporter;
use crate::store::tables;

/// Who gave a row its label. A labels file from the report says so in its `origin` column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Provenance {
    #[default]
    Original,
    /// A person moved the image there.
    Moved,
    /// The model put the image in a category that a person named.
    Guess,
}

/// The names that Hugging Face's metadata gives to the integers of `column`.
pub fn class_names(schema: &Schema, column: &str) -> Option<Vec<String>> {
    let metadata: serde_json::Value = serde_json::from_str(schema.metadata().get("huggingface")?).ok()?;
    serde::Deserialize::deserialize(&metadata["info"]["features"][column]["names"]).ok()
}

/// A cell as a name. Null, blank text, NaN and the number -1 are none.
pub fn clean(cell: Option<&str>, is_number: bool) -> Option<&str> {
    let text = cell.map(str::trim).filter(|text| !text.is_empty())?;
    // pandas stores a column of integers as floats once a cell is empty.
    if is_number {
        Some(text.strip_suffix(".0").unwrap_or(text)).filter(|number| !["-1", "NaN"].contains(number))
    } else {
        Some(text)
    }
}

pub fn read_labels(column: &ArrayRef, names: Option<&[String]>) -> Result<Vec<Option<String>>> {
    let stored = match column.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    ensure!(!stored.is_nested(), "it holds lists or records, and a row takes one label");
    let label = |cell: Option<&str>| match (clean(cell, stored.is_numeric()), names.filter(|_| stored.is_numeric())) {
        (Some(number), Some(names)) => {
            let name = number.parse().ok().and_then(|index: usize| names.get(index));
            name.cloned()
                .map(Some)
                .with_context(|| format!("it holds {number}, but the file names {} classes", names.len()))
        }
        (text, _) => Ok(text.map(String::from)),
    };
    tables::as_text(column)?.iter().map(label).collect()
}

/// How pandas, R and spreadsheets write a missing number.
const MISSING: [&str; 11] = ["nan", "na", "<na>", "n/a", "#n/a", "#div/0!", "#ref!", "#value!", "none", "null", "\\n"];

/// A number as it would be printed from a typed column. `007` and `1.10` are none, since no program writes one so.
fn as_number(text: &str) -> Option<String> {
    let whole = text.split_once(['.', ',']).filter(|(_, zeros)| zeros.bytes().all(|digit| digit == b'0'));
    let whole = whole.filter(|(_, zeros)| !zeros.is_empty()).map_or(text, |(whole, _)| whole);
    let as_integer = whole.parse::<i128>().ok().map(|number| number.to_string()).filter(|printed| printed == whole);
    let as_float = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| number.to_string());
    as_integer.or_else(|| as_float().filter(|printed| printed == text || text.to_lowercase().contains("e+")))
}

/// What `cells` of text would be in a typed column, if they are all numbers or all truth values.
fn as_typed(cells: &[Option<String>]) -> Option<Vec<Option<String>>> {
    let as_flag = |text: &str| Some(text.to_lowercase()).filter(|flag| flag == "true" || flag == "false");
    let all = |read: &dyn Fn(&str) -> Option<String>| {
        let cell =
            |cell: &Option<String>| match cell.as_deref().filter(|text| !MISSING.contains(&&*text.to_lowercase())) {
                Some(text) => read(text).map(Some),
                None => Some(None),
            };
        cells.iter().map(cell).collect::<Option<Vec<_>>>().filter(|typed| typed.iter().any(Option::is_some))
    };
    let typed = all(&as_number).or_else(|| all(&as_flag))?;
    Some(typed.into_iter().map(|cell| cell.filter(|number| number != "-1")).collect())
}

/// As [`read_labels`], for a column of a file. It gives the same labels whether or not the file has types.
pub fn read_field(field: &Field, column: &ArrayRef, names: Option<&[String]>) -> Result<Vec<Option<String>>> {
    let labels = read_labels(column, names)
        .with_context(|| format!("cannot read its column {:?} as class names", field.name()))?;
    Ok(is_untyped(field).then(|| as_typed(&labels)).flatten().unwrap_or(labels))
}

/// In lower case, with wide letters, hard spaces and the like as their plain forms.
pub fn folded(text: &str) -> String {
    text.nfkc().collect::<String>().to_lowercase()
}

/// Names labels that differ only in case, spaces or punctuation. They stay apart, since `A` and `a` can be two classes.
pub fn warn_of_lookalikes(labels: &[Option<String>], reporter: &dyn Reporter) {
    let mut spellings = BTreeMap::<String, Vec<&String>>::new();
    for label in labels.iter().flatten().collect::<BTreeSet<_>>() {
        spellings.entry(folded(label).replace(|c: char| !c.is_alphanumeric(), "")).or_default().push(label);
    }
    for alike in spellings.values().filter(|alike| alike.len() > 1) {
        reporter.note(&format!(
            "the labels {alike:?} differ only in case, spaces or punctuation, and count as different classes"
        ));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Float64Array, Int64Array};

    use super::*;

    #[test]
    fn text_without_types_is_numbers_only_if_all_of_it_is() {
        for (cells, expected) in [
            ("1.0 2 NA nan -1.0 <NA> 0.5 3,0 4.000e+00 1E+01 #REF!", "1 2 _ _ _ _ 0.5 3 4 10 _"),
            ("True FALSE None", "true false _"),
            ("007 1.0 NA", "007 1.0 NA"),
            ("1.1 1.10", "1.1 1.10"),
            ("cat -1 None", "cat -1 None"),
            ("NA NA", "NA NA"),
        ] {
            let (field, column) = crate::dataset::formats::untyped("label", cells.split(' ').map(Some));
            let labels = read_field(&field, &column, None).unwrap();
            assert_eq!(Vec::from_iter(labels.iter().map(|label| label.as_deref().unwrap_or("_"))).join(" "), expected);
        }
    }

    #[test]
    fn every_spelling_of_no_label_is_none() {
        let read = |column: ArrayRef, names: Option<&[String]>| {
            let labels = read_labels(&column, names)?;
            anyhow::Ok(labels.iter().map(|label| label.as_deref().unwrap_or("_")).collect::<Vec<_>>().join(","))
        };
        assert_eq!(read(tables::texts([Some("007"), Some(" NA "), Some(" "), None]), None).unwrap(), "007,NA,_,_");
        assert_eq!(read(Arc::new(Float64Array::from(vec![3.0, f64::NAN, -1.0])), None).unwrap(), "3,_,_");
        let names = ["cat".to_string(), "dog".to_string()];
        assert_eq!(read(Arc::new(Int64Array::from(vec![1, -1, 0])), Some(&names)).unwrap(), "dog,_,cat");
        assert!(read(Arc::new(Int64Array::from(vec![2])), Some(&names)).is_err());
    }
}
