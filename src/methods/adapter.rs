//! What trains when the source holds embeddings.

use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var};
use rand::Rng as _;

use super::encoder::variable_from;
use super::{Encoder, Input, Sample, Tuned};
use crate::cluster::{Labels, Metric, Rows, distinct_neighbours};
use crate::kernels::{Rng, constant, matmul, product, select_rows, unit};

const WEIGHT: &str = "adapter.weight";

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

    /// The one metric that does what `metric` and then a trained adapter do.
    pub fn fold_into(metric: &Metric, tuned: &Tuned) -> Result<Metric> {
        let mut map = metric.map.clone();
        if let Some(weight) = tuned.get(WEIGHT) {
            let residual = product(metric.map.operand(), Rows::from_tensor(weight)?.operand());
            map.values.iter_mut().zip(residual).for_each(|(value, residual)| *value += residual);
        }
        Ok(Metric { mean: metric.mean.clone(), map })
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
