//! Hungarian matching.

use anyhow::{Result, ensure};

/// A dense table of gains or counts.
#[derive(Clone, Debug)]
pub struct Table {
    pub rows: usize,
    pub columns: usize,
    pub cells: Vec<f64>,
}

impl Table {
    /// How often each `(row, column)` occurs.
    pub fn count(rows: usize, columns: usize, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut cells = vec![0.0; rows * columns];
        pairs.into_iter().for_each(|(row, column)| cells[row * columns + column] += 1.0);
        Self { rows, columns, cells }
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.cells[row * self.columns..][..self.columns]
    }

    /// The sum of the cells that `matching` picks.
    pub fn gain(&self, matching: &[Option<usize>]) -> f64 {
        matching.iter().enumerate().filter_map(|(row, column)| Some(self.row(row)[(*column)?])).sum()
    }
}

/// Each row's column in the one-to-one matching of the greatest total gain. Rows beyond the number of columns get none.
pub fn best_matching(gains: &Table) -> Result<Vec<Option<usize>>> {
    // lapjv answers nonsense to NaN, takes only squares, and is not always optimal in f32.
    ensure!(gains.cells.iter().all(|gain| gain.is_finite()), "cannot match on values that are not finite");
    let side = gains.rows.max(gains.columns).max(1);
    let cost = |(row, column): (usize, usize)| {
        if row < gains.rows && column < gains.columns { -gains.row(row)[column] } else { 0.0 }
    };
    let (columns, _) = lapjv::lapjv(&lapjv::Matrix::from_shape_fn((side, side), cost))?;
    Ok(columns[..gains.rows].iter().map(|&column| (column < gains.columns).then_some(column)).collect())
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::kernels::seeded;

    fn brute_force(table: &Table, row: usize, taken: u32) -> f64 {
        if row == table.rows {
            return 0.0;
        }
        let free = (0..table.columns).filter(|column| taken & (1 << column) == 0);
        let gains = free.map(|column| table.row(row)[column] + brute_force(table, row + 1, taken | (1 << column)));
        gains.fold(brute_force(table, row + 1, taken), f64::max)
    }

    #[test]
    fn the_gain_equals_brute_force() {
        let mut rng = seeded(0, "matching");
        for case in 0..900 {
            let (rows, columns) = (rng.random_range(1..=6), rng.random_range(1..=6));
            let mut cell = || match case % 3 {
                0 => f64::from(rng.random_range(0..3)),
                1 => f64::from(rng.random_range(0..3)) + 1e-3 * rng.random::<f64>(),
                _ => 1e4 * rng.random::<f64>(),
            };
            let table = Table { rows, columns, cells: (0..rows * columns).map(|_| cell()).collect() };
            let matching = best_matching(&table).unwrap();
            let used: std::collections::HashSet<_> = matching.iter().flatten().collect();
            assert_eq!((used.len(), matching.iter().flatten().count()), (rows.min(columns), rows.min(columns)));
            assert!((table.gain(&matching) - brute_force(&table, 0, 0)).abs() < 1e-9, "{table:?}");
        }
    }

    #[test]
    fn nan_is_refused() {
        assert!(best_matching(&Table { rows: 1, columns: 2, cells: vec![1.0, f64::NAN] }).is_err());
    }
}
