//! Delimited text, as people, spreadsheets and NumPy save it.

use std::borrow::Cow;
use std::io::Cursor;

use anyhow::{Context, Result, bail};
use polars::prelude::{CsvParseOptions, CsvReadOptions, SerReader};

use super::cells::{Column, PREAMBLE, is_named, untyped};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// Heads a column past the last, which catches rows with too many cells.
const OVERFLOW: &str = "newkind overflow";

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

/// How many lines come before the first row, the header, and its separator.
fn header<'a>(text: &'a str, headers: &[&[&str]]) -> (usize, Cow<'a, str>, char) {
    let lines = || text.split('\n').take(PREAMBLE).zip(1..);
    let with = |names: &&[&str]| {
        let is_wanted = |cell: &str| names.iter().any(|name| is_named(cell, name));
        lines().find_map(|(line, count)| {
            let separator = SEPARATORS.into_iter().find(|&s| line.contains(s) && line.split(s).any(is_wanted))?;
            Some((count, line.into(), separator))
        })
    };
    headers.iter().find_map(with).unwrap_or_else(|| {
        let (line, count) = lines().find(|(line, _)| !line.trim().is_empty()).unwrap_or(("", 1));
        let separator = SEPARATORS.into_iter().find(|&s| line.contains(s)).unwrap_or(' ');
        // A matrix has no header, or one that counts its columns.
        let counting = |from: usize| {
            Vec::from_iter((from..).zip(line.split(separator)).map(|(place, _)| place.to_string()))
                .join(&separator.to_string())
        };
        let is_numbers = line.split(separator).all(|cell| cell.trim().parse::<f64>().is_ok());
        match is_numbers && line != counting(0) && line != counting(1) {
            true => (count - 1, counting(0).into(), separator),
            false => (count, line.into(), separator),
        }
    })
}

/// The columns, and the line of the first row.
pub fn read(text: &str, headers: &[&[&str]]) -> Result<(Vec<Column>, usize)> {
    let (before, header, separator) = header(text, headers);
    let body = text.splitn(before + 1, '\n').nth(before).unwrap_or_default();
    // Someone who types a space after each separator types one before an opening quote too.
    let spaced = format!("{separator} ");
    let body = match header.contains(&spaced) {
        true => Cow::Owned(body.replace(&format!("{spaced}\""), &format!("{separator}\""))),
        false => body.into(),
    };
    let parsing = CsvParseOptions::default().with_separator(separator as u8).with_truncate_ragged_lines(true);
    // With no types inferred, 007 stays 007.
    let options = CsvReadOptions::default().with_infer_schema_length(Some(0)).with_parse_options(parsing);
    let frame =
        options.into_reader_with_file_handle(Cursor::new(format!("{header}{separator}{OVERFLOW}\n{body}"))).finish();
    let frame = frame.ok().context("it is not valid CSV; look for a quote that is never closed")?;
    let mut columns = Vec::new();
    for column in frame.columns() {
        let cells = column.str()?.iter().map(|cell| {
            let cell = cell.map(str::trim).filter(|cell| !cell.is_empty())?;
            Some(cell.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(cell))
        });
        if column.name() != OVERFLOW {
            columns.push(untyped(column.name(), cells));
        } else if let Some((line, cell)) = (before + 1..).zip(cells).find_map(|(line, cell)| Some((line, cell?))) {
            bail!(
                "line {line} has more cells than the header, from {cell:?} on; put quotes round text that holds {separator:?}"
            );
        }
    }
    Ok((columns, before + 1))
}
