//! What the formats that people type into have in common.

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field};

use crate::store::tables;

const UNTYPED: &str = "newkind untyped";
/// Lines that may come before the header.
pub const PREAMBLE: usize = 50;

pub type Column = (Field, ArrayRef);

/// Whether two headers are the same but for case, spaces and punctuation.
pub fn is_named(header: &str, name: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    !name.is_empty() && letters(header) == letters(name)
}

/// A column of text from a file that does not say whether it holds numbers.
pub fn untyped<T: AsRef<str>>(name: &str, cells: impl IntoIterator<Item = Option<T>>) -> Column {
    let marked = [(UNTYPED.to_string(), String::new())];
    let field = Field::new(name.trim(), DataType::Utf8, true).with_metadata(std::collections::HashMap::from(marked));
    (field, tables::texts(cells))
}

pub fn is_untyped(field: &Field) -> bool {
    field.metadata().contains_key(UNTYPED)
}
