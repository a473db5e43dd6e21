//! Reading a labels file, as people and spreadsheets save one, into columns of text.

use std::borrow::Cow;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use polars::prelude::{CsvParseOptions, CsvReadOptions, DataFrame, DataType, JsonFormat, JsonReader, SerReader};

use super::labels::{class_names, read_labels};
use crate::store::tables;

const LARGEST: u64 = 1 << 30;
/// Lines that may come before the header.
const PREAMBLE: usize = 50;
/// Heads a column past the last, which catches rows with too many cells.
const OVERFLOW: &str = "newkind overflow";

pub type Column = Vec<Option<String>>;

pub struct Sheet {
    pub columns: Vec<(String, Column)>,
    /// The line of the file that holds the first row.
    pub first_line: usize,
}

/// Whether two headers are the same but for case, spaces and punctuation.
pub fn is_named(header: &str, name: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    letters(header) == letters(name)
}

fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

/// `text` as a CSV cell that no spreadsheet will run: a leading apostrophe keeps it text, and [`read`] removes it.
pub fn csv_cell(text: &str) -> String {
    let text = if is_formula(text) { Cow::Owned(format!("'{text}")) } else { text.into() };
    if text.contains([',', ';', '\t', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.into()
    }
}

/// `keys` are the names that the column of file names may have. They mark the header among other lines.
pub fn read(path: &Path, keys: &[&str]) -> Result<Sheet> {
    ensure!(path.metadata()?.len() <= LARGEST, "it is over the limit of 1 GB");
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if ending == "parquet" {
        return parquet(path);
    }
    ensure!(!["xlsx", "xls", "ods", "numbers"].contains(&&*ending), "it is a workbook; save the sheet as CSV");
    let bytes = std::fs::read(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it again as \"CSV UTF-8\"");
    ensure!(!text.trim().is_empty(), "it is empty; fill it in, or remove it");
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if ending.contains("json") { json(&text) } else { csv(&text, keys) }
}

fn parquet(path: &Path) -> Result<Sheet> {
    let schema = tables::open(path)?.schema().clone();
    let names: Vec<[&str; 1]> = schema
        .fields()
        .iter()
        .filter(|field| !field.data_type().is_nested())
        .map(|field| [field.name().as_str()])
        .collect();
    let batch = tables::read(path, &names.iter().map(|name| &name[..]).collect::<Vec<_>>())?;
    // A column that is not text, such as a thumbnail's bytes, is not one that is wanted.
    let column =
        |[name]: [&str; 1]| Some((name.into(), read_labels(&batch[name], class_names(&schema, name).as_deref()).ok()?));
    Ok(Sheet { columns: names.into_iter().filter_map(column).collect(), first_line: 1 })
}

fn columns_of(frame: &DataFrame) -> Result<Vec<(String, Column)>> {
    let mut columns = Vec::new();
    for column in frame.columns().iter().filter(|column| !column.dtype().is_nested()) {
        let (text, is_number) = (column.cast(&DataType::String)?, column.dtype().is_primitive_numeric());
        let cells = text.str()?.iter().map(|cell| super::labels::clean(cell, is_number).map(String::from));
        columns.push((column.name().to_string(), cells.collect()));
    }
    Ok(columns)
}

fn json(text: &str) -> Result<Sheet> {
    let format = if text.trim_start().starts_with('[') { JsonFormat::Json } else { JsonFormat::JsonLines };
    let frame = JsonReader::new(Cursor::new(text.trim())).with_json_format(format).infer_schema_len(None).finish();
    Ok(Sheet { columns: columns_of(&frame.context("it is not JSON with one object to a line")?)?, first_line: 1 })
}

fn csv(text: &str, keys: &[&str]) -> Result<Sheet> {
    let is_header = |line: &str, separator: char| {
        line.contains(separator) && line.split(separator).any(|cell| keys.iter().any(|key| is_named(cell, key)))
    };
    let lines = text.split('\n').take(PREAMBLE).enumerate();
    let mut headers = lines.flat_map(|(at, line)| {
        [',', ';', '\t', '|'].into_iter().filter(move |&s| is_header(line, s)).map(move |s| (at, line, s))
    });
    let Some((at, header, separator)) = headers.next() else {
        bail!(
            "it has no header with the columns `{}` and `label`; add one, or name yours in source.columns.id",
            keys[0]
        );
    };
    let body = text.splitn(at + 2, '\n').nth(at + 1).unwrap_or_default();
    // Someone who types a space after each separator types one before an opening quote too.
    let spaced = format!("{separator} ");
    let body = if header.contains(&spaced) {
        body.replace(&format!("{spaced}\""), &format!("{separator}\""))
    } else {
        body.into()
    };
    let parsing = CsvParseOptions::default().with_separator(separator as u8).with_truncate_ragged_lines(true);
    // With no types inferred, 007 stays 007 and NA is a name.
    let options = CsvReadOptions::default().with_infer_schema_length(Some(0)).with_parse_options(parsing);
    let frame =
        options.into_reader_with_file_handle(Cursor::new(format!("{header}{separator}{OVERFLOW}\n{body}"))).finish();
    let mut columns = columns_of(&frame.context("it is not valid CSV; look for a quote that is never closed")?)?;
    let (first_line, overflow) = (at + 2, columns.pop().unwrap_or_default().1);
    if let Some((row, Some(cell))) = overflow.iter().enumerate().find(|(_, cell)| cell.is_some()) {
        bail!(
            "line {} has more cells than the header, from {cell:?} on; put quotes round text that holds {separator:?}",
            first_line + row
        );
    }
    for cell in columns.iter_mut().flat_map(|column| &mut column.1).flatten() {
        if cell.starts_with('\'') && is_formula(cell) {
            cell.remove(0);
        }
    }
    Ok(Sheet { columns, first_line })
}
