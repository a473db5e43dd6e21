//! The terms of SEPNet's losses, under the paper's equation numbers.

use candle_core::{Result, Tensor};

use crate::kernels::{Partners, dots, log_softmax, mean_surprise, row_dots};
use crate::methods::BatchLabels;
use crate::methods::losses::{contrast, instances, surprise_at};

const TEMPERATURE: f64 = 0.1;

/// Eq. 1's two terms: SupCon on the labelled rows, and InfoNCE on the unlabelled ones.
pub fn multi_task_pretraining(z: &Tensor, labels: &BatchLabels) -> Result<[Tensor; 2]> {
    // A labelled row's key is the largest there is.
    Ok([contrast(z, 0.1, &labels.classes)?, contrast(z, 0.4, &instances(z)?.maximum(&labels.unlabelled)?)?])
}

/// Eq. 2a: what the memory holds of some rows after it has seen their `features`.
pub fn remembered(memory: &Tensor, features: &Tensor, momentum: f64) -> Result<Tensor> {
    (memory * momentum)? + (features.detach() * (1.0 - momentum))?
}

/// Eq. 6a: the log of each feature's distribution over the prototypes.
pub fn log_distribution(features: &Tensor, prototypes: &Tensor) -> Result<Tensor> {
    log_softmax(&dots(features, prototypes)?, TEMPERATURE)
}

/// Eq. 6b, over the rows whose `target` is among the prototypes' `classes`.
pub fn prototypical_contrast(
    features: &Tensor,
    prototypes: &Tensor,
    classes: &Tensor,
    targets: &Tensor,
) -> Result<Tensor> {
    mean_surprise(
        &log_distribution(features, prototypes)?,
        Partners { rows: targets, columns: classes, but_itself: false },
    )
}

/// Eq. 7: each distribution's entropy `H`, plus its divergence from the uniform one times `exp(H)`. That factor keeps
/// its gradient: without it the loss only pushes towards the uniform distribution.
pub fn patch_entropy_balance(log_p: &Tensor, uniformity_weight: f64) -> Result<Tensor> {
    let entropy = row_dots(&log_p.exp()?, log_p)?.neg()?;
    let divergence = ((log_p.dim(1)? as f64).ln() - &entropy)?;
    (((entropy.exp()? * divergence)? * uniformity_weight)? + entropy)?.mean_all()
}

/// Eq. 8, against labels and pseudo-labels.
pub fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    surprise_at(&log_softmax(logits, 1.0)?, targets)
}
