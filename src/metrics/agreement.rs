//! How far two partitions agree, from their table of counts.

use crate::cluster::Table;

fn margins(table: &Table) -> (Vec<f64>, Vec<f64>) {
    let rows = (0..table.rows).map(|row| table.row(row).iter().sum()).collect();
    (rows, (0..table.columns).map(|column| (0..table.rows).map(|row| table.row(row)[column]).sum()).collect())
}

fn entropy(counts: &[f64]) -> f64 {
    let total: f64 = counts.iter().sum();
    counts.iter().filter(|&&count| count > 0.0).map(|count| count / total * (total / count).ln()).sum()
}

/// Mutual information over the arithmetic mean of the two entropies.
pub fn normalised_mutual_information(table: &Table) -> f64 {
    let (rows, columns) = margins(table);
    let apart = entropy(&rows) + entropy(&columns);
    if apart == 0.0 { 1.0 } else { (2.0 * (apart - entropy(&table.cells)) / apart).clamp(0.0, 1.0) }
}

pub fn adjusted_rand_index(table: &Table) -> f64 {
    let pairs = |counts: &[f64]| counts.iter().map(|count| count * (count - 1.0) / 2.0).sum::<f64>();
    let (rows, columns) = margins(table);
    let (both, in_rows, in_columns) = (pairs(&table.cells), pairs(&rows), pairs(&columns));
    if both == in_rows && both == in_columns {
        return 1.0;
    }
    let by_chance = in_rows * in_columns / pairs(&[rows.iter().sum()]);
    (both - by_chance) / ((in_rows + in_columns) / 2.0 - by_chance)
}
