//! What the methods' tests share.

use std::sync::Arc;

use anyhow::Result;
use candle_core::{Device, Tensor};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Objective;
use super::step::total;
use super::{Batch, BatchLabels, Encoder, Facts, Method, Sample, Shared, TunedBlocks};
use crate::cluster::Labels;
use crate::config::{AbsentRule, Precision, Views};
use crate::kernels::testing::{assert_close, assert_gradient};
use crate::tokens::TokenSource;
use crate::vit::tests::{noise_images, tiny_on};

pub fn labels(classes: &[i32], known: usize) -> Labels {
    Labels::new(classes.iter().map(|&class| class.try_into().ok()).collect(), known)
}

/// Those of a batch of some `rows`, on a device.
pub fn of_rows<'a>(labels: &'a Labels, rows: &[usize], device: &Device) -> BatchLabels<'a> {
    let samples: Vec<Sample> = rows.iter().map(|&row| Sample { row, view: 0 }).collect();
    BatchLabels::unpack(labels, &BatchLabels::pack(labels, rows, &samples).unwrap().to_device(device).unwrap()).unwrap()
}

pub fn of_all(labels: &Labels) -> BatchLabels<'_> {
    of_rows(labels, &Vec::from_iter(0..labels.of_row.len()), &Device::Cpu)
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

/// A method's settings for six images, with some `overrides` in TOML.
pub fn settled<M: Method<Asked: Default + Serialize> + DeserializeOwned>(overrides: &str) -> (M, Shared) {
    let (mut own, mut schedule) = Default::default();
    M::settle(
        &mut own,
        &mut schedule,
        &Facts { rows: 6, labelled: 3, has_images: true, tunes_one_block: false, on_cpu: true },
    );
    let (mut own, schedule) =
        (toml::Table::try_from(own).unwrap(), toml::Table::try_from(schedule).unwrap().try_into().unwrap());
    own.extend(overrides.parse::<toml::Table>().unwrap());
    (
        own.try_into().unwrap(),
        Shared { seed: 0, schedule, first_block: 0, views: Views::Stored(2), absent: AbsentRule::None },
    )
}

/// Six images in two views, entering the tiny model at block `first`.
pub fn blocks(first: usize) -> Result<TunedBlocks<'static>> {
    blocks_on(first, &Device::Cpu)
}

pub fn blocks_on(first: usize, device: &Device) -> Result<TunedBlocks<'static>> {
    let vit = tiny_on(true, device);
    let tokens = vit.prefix(first, Precision::F32)?.forward(&noise_images(12))?;
    let bank = tokens.chunks(6).map(<[_]>::to_vec).collect();
    TunedBlocks::new(&vit, first, Arc::new(TokenSource { views: 2, rows: (0..6).collect(), bank, maker: None }), 16)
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
    objective.before_steps()?;
    let (input, rows) = (&encoder.load(&samples(views))?, Vec::from_iter((0..6 * views).map(|i| i % 6)));
    let labels = &of_rows(labels, &rows, encoder.device());
    let loss = || {
        let features = &encoder.encode(input).unwrap();
        let mut terms = objective.loss(&Batch { features, labels, input, encoder, progress: 0.0 }).unwrap();
        terms.retain(|(name, ..)| *name != "distillation");
        total(terms).unwrap().0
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

/// Asserts that a step's terms and every gradient are the same on a GPU as on the CPU: closely in f32, and to within
/// 16 bits' rounding in mixed precision.
#[cfg(feature = "cuda")]
pub fn assert_same_on_cuda<'a>(
    first: usize,
    labels: &Labels,
    views: usize,
    objective: impl Fn(&dyn Encoder) -> Result<Box<dyn Objective + 'a>>,
) -> Result<()> {
    let step = |device: &Device| -> Result<Vec<Tensor>> {
        let (encoder, samples) = (&blocks_on(first, device)?, samples(views));
        let (objective, input) = (objective(encoder)?, &encoder.load(&samples)?);
        objective.begin_epoch(0, encoder)?;
        objective.before_steps()?;
        let labels = &of_rows(labels, &Vec::from_iter(samples.iter().map(|sample| sample.row)), device);
        let loss = |features: &Tensor| objective.loss(&Batch { features, labels, input, encoder, progress: 0.0 });
        let (gradients, terms) = super::step::gradients(encoder, input, loss)?;
        let head = objective.parameters().into_iter().map(|parameter| &parameter.variable);
        let variables = encoder.variables().iter().map(|(_, variable)| variable).chain(head);
        Ok(variables.map(|variable| gradients.get(variable).unwrap().clone()).chain([terms.values]).collect())
    };
    let expected = step(&Device::Cpu)?;
    for (precision, tolerance) in [(Precision::F32, 1e-3), (Precision::F16, 0.1)] {
        let engine = crate::kernels::testing::gpu(precision);
        step(&engine.device)?
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_close(found, expected, tolerance));
    }
    Ok(())
}
