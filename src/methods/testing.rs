//! What the methods' tests share.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::trainer::{Batch, Objective, total};
use super::{Encoder, Facts, Method, Sample, TunedBlocks};
use crate::cluster::Labels;
use crate::config::{AbsentRule, Precision, Settings};
use crate::kernels::testing::{assert_close, assert_gradient};
use crate::vit::tests::{noise_images, tiny};

pub fn labels(classes: &[i32], known: usize) -> Labels {
    Labels::new(classes.iter().map(|&class| class.try_into().ok()).collect(), known)
}

/// `(torch.arange(rows * columns).view(rows, columns) * step).sin()`
pub fn waves(rows: usize, columns: usize, step: f64) -> Tensor {
    let count = Tensor::arange(0.0, (rows * columns) as f32, &Device::Cpu).unwrap();
    (count * step).unwrap().sin().unwrap().reshape((rows, columns)).unwrap()
}

#[track_caller]
pub fn assert_value(found: candle_core::Result<Tensor>, expected: f32) {
    assert_close(&found.unwrap(), &Tensor::new(expected, &Device::Cpu).unwrap(), 2e-5);
}

pub fn settled(method: &dyn Method, overrides: &[&str]) -> Settings {
    let mut settings = Settings::default();
    overrides.iter().for_each(|assignment| settings.set(assignment).unwrap());
    settings.survey.absent.settle(AbsentRule::None);
    method
        .settle(&mut settings, &Facts { rows: 6, labelled: 3, has_images: true, tunes_one_block: false, on_cpu: true });
    settings
}

/// Six images in two views, entering the tiny model at block `first`.
pub fn blocks(first: usize) -> Result<TunedBlocks<'static>> {
    let vit = tiny(true);
    let tokens = vit.prefix(first, Precision::F32)?.forward(&noise_images(12))?;
    TunedBlocks::new(&vit, first, tokens.chunks(6).map(<[_]>::to_vec).collect::<Vec<_>>())
}

pub fn samples(views: usize) -> Vec<Sample> {
    (0..6 * views).map(|i| Sample { row: i % 6, view: i / 6 }).collect()
}

/// Distillation is left out: its teacher moves with the weights but, by design, passes them no gradient.
pub fn assert_all_gradients(
    encoder: &dyn Encoder,
    objective: &dyn Objective,
    labels: &Labels,
    views: usize,
) -> Result<()> {
    objective.begin_epoch(0, encoder)?;
    let (samples, labels) = (samples(views), labels.select(&(0..6 * views).map(|i| i % 6).collect::<Vec<_>>()));
    let loss = || {
        let features = &encoder.encode(&samples).unwrap();
        let mut terms =
            objective.loss(&Batch { features, labels: &labels, samples: &samples, encoder, progress: 0.0 }).unwrap();
        terms.retain(|(name, _)| *name != "distillation");
        total(&terms).unwrap()
    };
    let head = objective.parameters().into_iter().map(|parameter| (parameter.name.clone(), parameter.variable.clone()));
    encoder
        .variables()
        .iter()
        .cloned()
        .chain(head)
        .for_each(|(name, variable)| assert_gradient(&name, &variable, loss));
    Ok(())
}
