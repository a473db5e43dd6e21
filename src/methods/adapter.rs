//! What trains when the source holds embeddings.

use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var};
use rand::Rng as _;

use super::encoder::variable_from;
use super::{Encoder, Sample, Tuned};
use crate::cluster::{Labels, Metric, Rows, distinct_neighbours};
use crate::kernels::{Rng, matmul, product, unit};

const WEIGHT: &str = "adapter.weight";

/// A residual linear map on embeddings under a [`Metric`]. A row's other views are its nearest neighbours.
pub struct Adapter {
    points: Rows,
    neighbours: Vec<Vec<usize>>,
    variables: [(String, Var); 1],
}

impl Adapter {
    /// `points` are under the metric already.
    pub fn new(points: Rows, labels: &Labels, views: usize, tuned: &Tuned, device: &Device) -> Result<Self> {
        let neighbours = if views > 1 { distinct_neighbours(&points, labels, views - 1) } else { Vec::new() };
        let zeros = Tensor::zeros((points.width, points.width), DType::F32, device)?;
        let variables = [(WEIGHT.into(), variable_from(tuned.get(WEIGHT).unwrap_or(&zeros))?)];
        Ok(Self { points, neighbours, variables })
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
        self.points.width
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

    fn encode(&self, samples: &[Sample]) -> Result<Tensor> {
        let source = |&Sample { row, view }: &Sample| if view == 0 { row } else { self.neighbours[row][view - 1] };
        let points = self.points.select(&samples.iter().map(source).collect::<Vec<_>>()).to_tensor(self.device())?;
        Ok(unit(&(matmul(&points, &self.variables[0].1)? + points)?)?)
    }
}
