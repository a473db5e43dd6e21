//! Excel's and LibreOffice's workbooks.

use std::path::Path;

use anyhow::{Context, Result};
use calamine::{Data, Reader, open_workbook_auto};

use super::cells::{Column, PREAMBLE, is_named, untyped};

/// The columns of the one sheet that has a header, and the line of its first row.
pub fn read(path: &Path, headers: &[&[&str]]) -> Result<(Vec<Column>, usize)> {
    let sheets = open_workbook_auto(path).ok().context("it is damaged, or has a password; save it again")?.worksheets();
    let with = |names: &&[&str]| {
        let is_header =
            |row: &[Data]| row.iter().any(|cell| names.iter().any(|name| is_named(&cell.to_string(), name)));
        let found = sheets.iter().filter_map(|sheet| Some((sheet, sheet.1.rows().take(PREAMBLE).position(is_header)?)));
        Some(Vec::from_iter(found)).filter(|found| !found.is_empty())
    };
    let found =
        headers.iter().find_map(with).or_else(|| Some(vec![(sheets.first()?, 0)])).context("it has no sheets")?;
    let names = Vec::from_iter(found.iter().map(|((name, _), _)| name));
    anyhow::ensure!(names.len() == 1, "each of its sheets {names:?} could be meant; save one as a file of its own");
    let ((_, cells), header) = found[0];
    let column = |(place, name): (usize, &Data)| {
        let text = |cell: &Data| (!matches!(cell, Data::Empty | Data::Error(_))).then(|| cell.to_string());
        untyped(&name.to_string(), cells.rows().skip(header + 1).map(|row| text(&row[place])))
    };
    let columns = cells.rows().nth(header).unwrap_or_default().iter().enumerate().map(column).collect();
    Ok((columns, cells.start().map_or(0, |(line, _)| line as usize) + header + 2))
}
