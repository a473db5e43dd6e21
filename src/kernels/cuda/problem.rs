//! A product as cuBLASLt is told of it.

use candle_core::DType;

/// How a matrix, or each of a stack, lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    /// Whether its columns, and not its rows, have no gaps.
    pub transposed: bool,
    /// From one of those to the next, and from one matrix to the next.
    pub lead: usize,
    pub stride: usize,
}

/// All that the choice of an algorithm depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub a: Matrix,
    pub b: Matrix,
    pub out: Matrix,
    pub batches: usize,
    pub tf32: bool,
    pub bias: bool,
    pub gelu: bool,
    /// Whether no row of the result may depend on the others.
    pub is_by_row: bool,
    /// Of all the addresses, in bytes.
    pub alignment: u32,
}

pub struct Addresses {
    pub a: u64,
    pub b: u64,
    pub out: u64,
    pub bias: Option<u64>,
    pub residual: Option<u64>,
}
