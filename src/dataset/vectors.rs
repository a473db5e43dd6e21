//! A source's embeddings a batch at a time.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Dataset, Failures};
use crate::kernels::Rows;
use crate::store::tables::GROUP_VALUES;

impl Dataset {
    /// Hands `visit` the usable ones of `rows` with their embeddings, in order and at length 1. Their width is the
    /// one that most have in the first batch.
    pub fn embeddings(&self, rows: &[usize], mut visit: impl FnMut(&[usize], Rows) -> Result<()>) -> Result<Failures> {
        let (mut failed, mut odd, mut usual) = (Failures::new(), Failures::new(), None);
        let (mut pending, mut held) = (Vec::<(usize, Vec<f32>)>::new(), 0);
        self.read(rows, |row, content| {
            match content
                .map(|bytes| bytemuck::pod_collect_to_vec::<u8, f32>(&bytes))
                .and_then(|values| check_embedding(&values).map(|()| values))
            {
                Ok(values) => {
                    held += values.len();
                    pending.push((row, values));
                }
                Err(reason) => failed.extend([(row, reason)]),
            }
            if pending.is_empty() || (held < GROUP_VALUES && rows.last() != Some(&row)) {
                return Ok(());
            }
            let width = *usual.get_or_insert_with(|| commonest(pending.iter().map(|(_, values)| values.len())));
            for (row, values) in pending.extract_if(.., |(_, values)| values.len() != width) {
                odd.insert(row, format!("the embedding has {} values where most have {width}", values.len()));
            }
            let (rows, values): (Vec<usize>, Vec<Vec<f32>>) = pending.drain(..).unzip();
            held = 0;
            if rows.is_empty() { Ok(()) } else { visit(&rows, Rows { values: values.concat(), width }.into_unit()) }
        })?;
        ensure!(
            2 * odd.len() <= rows.len() - failed.len(),
            "the embeddings are of mixed widths, as at {:?}; embed all rows with one model",
            self.id(odd.keys().copied().min().unwrap_or(0))
        );
        failed.extend(odd);
        Ok(failed)
    }

    /// The width of the first embeddings, for a forecast; 0 if they cannot be read.
    pub fn first_width(&self) -> usize {
        let mut width = 0;
        let _ = self.embeddings(&(0..self.labels.len().min(64)).collect::<Vec<_>>(), |_, points| {
            width = points.width;
            Ok(())
        });
        width
    }

    /// The rows that did not fail, of which there must be some.
    pub fn remaining(&self, failed: &Failures) -> Result<Vec<usize>> {
        let rows: Vec<usize> = (0..self.labels.len()).filter(|row| !failed.contains_key(row)).collect();
        ensure!(
            !rows.is_empty(),
            "none of the {} can be used; the first is {:?}: {}",
            self.kind.noun(),
            self.id(0),
            failed[&0]
        );
        Ok(rows)
    }
}

fn commonest(widths: impl Iterator<Item = usize>) -> usize {
    let mut counts = BTreeMap::new();
    widths.for_each(|width| *counts.entry(width).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(1, |(width, _)| width)
}

pub fn check_embedding(values: &[f32]) -> Result<(), String> {
    if values.iter().any(|value| !value.is_finite()) {
        return Err("the embedding holds NaN or infinity".into());
    }
    if values.iter().all(|&value| value == 0.0) { Err("the embedding is empty or all zeros".into()) } else { Ok(()) }
}
