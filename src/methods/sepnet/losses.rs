//! The terms of SEPNet's losses, under the paper's equation numbers.

use candle_core::{D, Result, Tensor};
use candle_nn::ops::log_softmax;

use crate::cluster::Labels;
use crate::kernels::matmul;
use crate::methods::losses::{instance_contrast, mean_surprise, supervised_contrast};

const TEMPERATURE: f64 = 0.1;

/// Eq. 1's two terms: SupCon on the labelled rows, and InfoNCE on the unlabelled ones.
pub fn multi_task_pretraining(z: &Tensor, labels: &Labels) -> Result<[Tensor; 2]> {
    Ok([supervised_contrast(z, labels, 0.1)?, instance_contrast(z, &labels.unlabelled(), 0.4)?])
}

/// Eq. 2a: what the memory holds of some rows after it has seen their `features`.
pub fn remembered(memory: &Tensor, features: &Tensor, momentum: f64) -> Result<Tensor> {
    (memory * momentum)? + (features.detach() * (1.0 - momentum))?
}

/// Eq. 6a: the log of each feature's distribution over the prototypes.
pub fn log_distribution(features: &Tensor, prototypes: &Tensor) -> Result<Tensor> {
    log_softmax(&(matmul(features, &prototypes.t()?)? / TEMPERATURE)?, D::Minus1)
}

/// Eq. 6b, over the rows that have a `target` among the prototypes.
pub fn prototypical_contrast(features: &Tensor, prototypes: &Tensor, targets: &[Option<usize>]) -> Result<Tensor> {
    mean_surprise(&log_distribution(features, prototypes)?, |row, prototype| targets[row] == Some(prototype))
}

/// Eq. 7: each distribution's entropy `H`, plus its divergence from the uniform one times `exp(H)`. That factor keeps
/// its gradient: without it the loss only pushes towards the uniform distribution.
pub fn patch_entropy_balance(log_p: &Tensor, uniformity_weight: f64) -> Result<Tensor> {
    let entropy = (log_p.exp()? * log_p)?.sum(1)?.neg()?;
    let divergence = ((log_p.dim(1)? as f64).ln() - &entropy)?;
    (((entropy.exp()? * divergence)? * uniformity_weight)? + entropy)?.mean_all()
}

/// Eq. 8, against labels and pseudo-labels.
pub fn cross_entropy(logits: &Tensor, targets: &[usize]) -> Result<Tensor> {
    mean_surprise(&log_softmax(logits, D::Minus1)?, |row, class| targets[row] == class)
}
