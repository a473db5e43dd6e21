//! The arguments that a CPU's kernel and its twin on a GPU both take.

use candle_core::Tensor;

#[derive(Clone, Copy)]
pub struct SgdRule {
    pub lr: f64,
    pub momentum: f64,
    pub weight_decay: f64,
}

#[derive(Clone, Copy)]
pub struct AdamRule<'a> {
    pub lr: f64,
    pub weight_decay: f64,
    /// A u32 that counts from 1.
    pub step: &'a Tensor,
}

pub(super) const BETAS: [f64; 2] = [0.9, 0.999];
pub(super) const EPSILON: f64 = 1e-8;

/// What happens to `x W' + b` before it is stored.
#[derive(Clone, Copy)]
pub(super) enum Then<T> {
    Nothing,
    Gelu,
    Add(T),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TokenFormat {
    pub tokens: usize,
    pub width: usize,
    pub eight_bit: bool,
    /// LayerNorm's epsilon.
    pub epsilon: f64,
}

/// Which cells of a table count: those whose row and column have the same u32 key, unless that is [`NOBODY`].
#[derive(Clone, Copy)]
pub struct Partners<'a> {
    pub rows: &'a Tensor,
    pub columns: &'a Tensor,
    /// Whether the diagonal is left out.
    pub but_itself: bool,
}

/// The key of a row that has no partner.
pub const NOBODY: u32 = u32::MAX;
