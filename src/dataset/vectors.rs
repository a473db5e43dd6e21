//! A source's embeddings as one matrix.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::Dataset;
use crate::kernels::Rows;

/// Why each row that cannot be used cannot.
pub type Failures = HashMap<usize, String>;

impl Dataset {
    /// The usable embeddings, in order and at length 1. Their width is the one that most rows have.
    pub fn embeddings(&self) -> Result<(Rows, Failures)> {
        let (mut failed, mut by_width) = (Failures::new(), BTreeMap::<usize, (Vec<usize>, Vec<f32>)>::new());
        self.read(&(0..self.labels.len()).collect::<Vec<_>>(), |row, content| {
            match content.map(|bytes| bytemuck::pod_collect_to_vec::<u8, f32>(&bytes)).and_then(usable) {
                Ok(values) => {
                    let (rows, all) = by_width.entry(values.len()).or_default();
                    rows.push(row);
                    all.extend(values);
                }
                Err(reason) => failed.extend([(row, reason)]),
            }
            Ok(())
        })?;
        let width = by_width.iter().max_by_key(|(_, (rows, _))| rows.len()).map_or(1, |(width, _)| *width);
        let (_, values) = by_width.remove(&width).unwrap_or_default();
        for (odd, (rows, _)) in by_width {
            failed.extend(
                rows.into_iter().map(|row| (row, format!("the embedding has {odd} values where most have {width}"))),
            );
        }
        Ok((Rows { values, width }.into_unit(), failed))
    }

    /// The rows that did not fail, of which there must be some.
    pub fn remaining(&self, failed: &Failures) -> Result<Vec<usize>> {
        let rows: Vec<usize> = (0..self.labels.len()).filter(|row| !failed.contains_key(row)).collect();
        anyhow::ensure!(
            !rows.is_empty(),
            "none of the {} can be used; the first is {:?}: {}",
            self.kind.noun(),
            self.id(0),
            failed[&0]
        );
        Ok(rows)
    }
}

fn usable(values: Vec<f32>) -> Result<Vec<f32>, String> {
    if values.iter().any(|value| !value.is_finite()) {
        return Err("the embedding holds NaN or infinity".into());
    }
    if values.iter().all(|&value| value == 0.0) {
        Err("the embedding is empty or all zeros".into())
    } else {
        Ok(values)
    }
}
