//! What trains when the source holds embeddings.

use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var};
use rand::RngExt as _;

use super::encoder::variable_from;
use super::{Backbone, Encoder, Input, Sample, Tuned, Unfrozen};
use crate::cluster::{Labels, Metric, Rows, distinct_neighbours};
use crate::config::Views;
use crate::kernels::{Rng, constant, matmul, product, select_rows, unit};
use crate::store::{Digest, Ingredients};
use crate::tokens::Machine;

const WEIGHT: &str = "adapter.weight";

/// Pretrained embeddings under the metric that their labels give, for an [`Adapter`] to train on.
pub struct Adapted<'a> {
    pub points: Rows,
    metric: Metric,
    labels: &'a Labels,
    machine: &'a Machine,
}

impl<'a> Adapted<'a> {
    pub fn new(points: Rows, labels: &'a Labels, machine: &'a Machine) -> Self {
        let metric = Metric::fit(&points, labels);
        Self { points: metric.apply(&points), metric, labels, machine }
    }

    /// The one metric that does what this one and then a trained adapter do.
    pub fn folded(self, tuned: &Tuned) -> Result<Metric> {
        let mut metric = self.metric;
        if let Some(weight) = tuned.get(WEIGHT) {
            let residual = product(metric.map.operand(), Rows::from_tensor(weight)?.operand());
            metric.map.values.iter_mut().zip(residual).for_each(|(value, residual)| *value += residual);
        }
        Ok(metric)
    }
}

impl Backbone for Adapted<'_> {
    fn encoder(&self, tuned: &Tuned, _: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>> {
        let (points, labels) = (self.points.select(rows), self.labels.select(rows));
        Ok(Box::new(Adapter::new(points, &labels, views.stored(), tuned, self.machine.device()?)?))
    }

    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients {
        let points = Digest::of(bytemuck::cast_slice(&self.points.values));
        let device = Ingredients::of(step).with(&self.machine.key()).value("mixed", self.machine.is_mixed());
        device.input("points", points).value("rows", rows)
    }
}

/// A residual linear map on embeddings under a [`Metric`]. A row's other views are its nearest neighbours.
pub struct Adapter {
    points: Tensor,
    neighbours: Vec<Vec<usize>>,
    variables: [(String, Var); 1],
}

impl Adapter {
    /// `points` are under the metric already.
    pub fn new(points: Rows, labels: &Labels, views: usize, tuned: &Tuned, device: &Device) -> Result<Self> {
        let neighbours = if views > 1 { distinct_neighbours(&points, labels, views - 1, device)? } else { Vec::new() };
        let zeros = Tensor::zeros((points.width, points.width), DType::F32, device)?;
        let variables = [(WEIGHT.into(), variable_from(tuned.get(WEIGHT).unwrap_or(&zeros))?)];
        let shape = (points.len(), points.width);
        Ok(Self { points: constant(points.values, shape, device)?, neighbours, variables })
    }
}

impl Encoder for Adapter {
    fn device(&self) -> &Device {
        self.variables[0].1.device()
    }

    fn width(&self) -> usize {
        self.points.dims()[1]
    }

    fn variables(&self) -> &[(String, Var)] {
        &self.variables
    }

    fn chunk(&self) -> usize {
        2048
    }

    fn draw_views(&self, rng: &mut Rng) -> [usize; 2] {
        [0, rng.random_range(1..=self.neighbours[0].len())]
    }

    fn is_light(&self) -> bool {
        true
    }

    fn load(&self, samples: &[Sample]) -> Result<Input> {
        let source = |&Sample { row, view }: &Sample| if view == 0 { row } else { self.neighbours[row][view - 1] };
        Ok(Input::Rows(Tensor::from_iter(samples.iter().map(|sample| source(sample) as u32), &Device::Cpu)?))
    }

    fn encode(&self, input: &Input) -> Result<Tensor> {
        let Input::Rows(rows) = input else { anyhow::bail!("an adapter takes rows") };
        let points = select_rows(&self.points, &rows.to_device(self.device())?)?;
        Ok(unit(&(matmul(&points, &self.variables[0].1)? + points)?)?)
    }
}
