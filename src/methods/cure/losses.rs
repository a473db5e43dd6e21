//! The terms of CURE's losses, under the paper's equation numbers.
//!
//! Where there are two views, the rows are a batch's first view and then its second.

use candle_core::{Device, Result, Tensor};

use super::settings::{Adjustment, Energy};
use crate::cluster::Labels;
use crate::kernels::{
    Partners, affine, dots, exp, log, log_softmax, mean, mean_row, mean_surprise, plus, row_dots, softmax, softplus,
    sum_times, times_row, unit,
};
use crate::methods::BatchLabels;
use crate::methods::losses::{contrast, instances, keys, other_view, pair_logits, surprise_at, table};

/// Divides cosines into logits, and is Eq. 5's tau.
pub const TEMPERATURE: f64 = 0.1;

/// Eq. 1: how far the prototypes are from each other. The paper sums the pairs over `M - 1`; its code averages them.
pub fn semantic_energy(prototypes: &Tensor, form: Energy) -> Result<Tensor> {
    let (directions, count) = (unit(prototypes)?, prototypes.dim(0)? as f64);
    let gaps = affine(&dots(&directions, &directions)?, -1.0, 1.0)?;
    let divisor = (count - 1.0).max(1.0) * if form == Energy::Mean { count } else { 2.0 };
    sum_times(&row_dots(&gaps, &gaps)?, divisor.recip())
}

/// Eq. 2: `log(1 + exp(energy - epsilon))`.
pub fn energy_penalty(energy: &Tensor, epsilon: f64) -> Result<Tensor> {
    softplus(&affine(energy, 1.0, -epsilon)?)
}

/// Eq. 4: the log posterior over classes, whose argmax is the nearest prototype.
pub fn log_posterior(cosines: &Tensor) -> Result<Tensor> {
    log_softmax(cosines, TEMPERATURE)
}

/// Eq. 3: cross-entropy on the labelled rows.
pub fn cross_entropy(log_p: &Tensor, labels: &BatchLabels) -> Result<Tensor> {
    surprise_at(log_p, &labels.classes)
}

/// Eq. 6: each row's log probabilities, under one normaliser, of the other rows and, last, of its own prototype.
pub fn alignment_log_probabilities(z: &Tensor, own_prototypes: &Tensor) -> Result<Tensor> {
    let to_prototype = (row_dots(z, own_prototypes)? / TEMPERATURE)?;
    log_softmax(&Tensor::cat(&[pair_logits(z, TEMPERATURE)?, to_prototype], 1)?, 1.0)
}

/// Eq. 5, left: each feature towards its own prototype.
pub fn self_alignment(log_p: &Tensor) -> Result<Tensor> {
    let rows = log_p.dim(0)?;
    surprise_at(log_p, &keys(rows, log_p.device(), |_| Some(rows))?)
}

/// Eq. 5, right: each feature towards the others of its class.
pub fn class_alignment(log_p: &Tensor, labels: &BatchLabels) -> Result<Tensor> {
    let columns = &Tensor::cat(&[&labels.classes, &keys(1, log_p.device(), |_| None)?], 0)?;
    mean_surprise(log_p, Partners { rows: &labels.classes, columns, but_itself: true })
}

/// Eq. 7, as the paper has it.
pub fn alignment(z: &Tensor, own_prototypes: &Tensor, labels: &BatchLabels, alpha: f64) -> Result<Tensor> {
    let log_p = alignment_log_probabilities(z, own_prototypes)?;
    (self_alignment(&log_p)? * alpha)? + class_alignment(&log_p, labels)? * (1.0 - alpha)
}

/// Eq. 7, as the authors ran it: the prototype is a second view, under SupCon (at 0.07) and InfoNCE (at 1).
pub fn contrastive_alignment(z: &Tensor, own_prototypes: &Tensor, labels: &BatchLabels, alpha: f64) -> Result<Tensor> {
    let views = Tensor::cat(&[z, own_prototypes], 0)?;
    let supervised = contrast(&views, 0.07, &labels.classes.repeat(2)?)?;
    let by_instance = contrast(&views, 1.0, &instances(&views)?)?;
    (supervised * alpha)? + by_instance * (1.0 - alpha)
}

/// Eq. 9: the symmetric KL divergence between the two views, which the paper also calls JS.
pub fn symmetric_kl(log_p: &Tensor) -> Result<Tensor> {
    mean(&row_dots(&exp(log_p)?, &plus(log_p, &affine(&other_view(log_p)?, -1.0, 0.0)?)?)?)
}

/// Eq. 10's `f`: each known class's share of the labelled rows, and their mean for each new class.
pub fn class_frequencies(labels: &Labels, classes: usize, device: &Device) -> Result<Tensor> {
    let mut counts = vec![0f32; labels.known];
    labels.labelled().for_each(|(_, class)| counts[class] += 1.0);
    let total: f32 = counts.iter().sum();
    // A class can have lost its labelled rows to sampling; its log must stay finite.
    let share = |_, class| counts.get(class).map_or(1.0 / labels.known as f32, |count: &f32| count.max(0.5) / total);
    table((1, classes), device, share)
}

/// Eq. 10: the log of the prediction with the class frequencies added.
pub fn adjusted(log_p: &Tensor, frequencies: &Tensor, form: Adjustment) -> Result<Tensor> {
    match form {
        Adjustment::Probabilities => log(&plus(&exp(log_p)?, frequencies)?),
        Adjustment::Logits => log_softmax(&plus(log_p, &frequencies.log()?)?, 1.0),
        Adjustment::None => Ok(log_p.clone()),
    }
}

/// Eq. 11's `q`: a sharper prediction that takes no gradient.
pub fn teacher(cosines: &Tensor, temperature: f64) -> Result<Tensor> {
    softmax(&cosines.detach(), temperature)
}

/// Eq. 11: on the unlabelled rows, each view's teacher supervises the other view.
pub fn self_distillation(teacher: &Tensor, adjusted_log_p: &Tensor, labels: &BatchLabels) -> Result<Tensor> {
    surprise_at(&row_dots(&other_view(teacher)?, adjusted_log_p)?, &labels.unlabelled)
}

/// Eq. 12: the logits, with those of the `known` classes times `t`.
pub fn virtual_sampling(cosines: &Tensor, known: usize, t: f64) -> Result<Tensor> {
    let factor = |_, class| ((if class < known { t } else { 1.0 }) / TEMPERATURE) as f32;
    times_row(cosines, &table((1, cosines.dim(1)?), cosines.device(), factor)?)
}

/// Eq. 13's `H`: minus the entropy of the batch's mean prediction. With the classes' `sizes` relative to their mean,
/// it is least where the prediction follows those.
pub fn entropy_regulariser(logits: &Tensor, sizes: Option<&Tensor>) -> Result<Tensor> {
    let mean = mean_row(&softmax(logits, 1.0)?)?;
    let relative = sizes.map_or(Ok(mean.clone()), |sizes| times_row(&mean, &sizes.recip()?))?;
    sum_times(&times_row(&mean, &log(&affine(&relative, 1.0, 1e-12)?)?)?, 1.0)
}
