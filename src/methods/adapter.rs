//! What trains when the source holds embeddings.

use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var};
use nalgebra::DMatrix;
use rand::Rng as _;

use super::encoder::variable_from;
use super::{Encoder, Sample, Tuned};
use crate::cluster::{Rows, nearest_neighbours};
use crate::kernels::{Rng, matmul, normal, seeded, unit, values};

/// A full map costs the square of the width. Above this width it reads only `DIRECTIONS` directions of large variance,
/// which is where gradient descent would move a full one.
const WIDEST_FULL: usize = 1024;
const DIRECTIONS: usize = 384;

/// Orthonormal columns that span most of the variance of the rows of `centred`: a randomised range finder.
fn leading_directions(centred: &Tensor) -> Result<Tensor> {
    let (width, device) = (centred.dim(1)?, centred.device());
    let probe = normal(&mut seeded(0, "directions"), (width, DIRECTIONS), 1.0, device)?;
    let range = values(&matmul(&centred.t()?, &matmul(centred, &probe)?)?)?;
    let by_column = DMatrix::from_row_slice(width, DIRECTIONS, &range).qr().q();
    Ok(Tensor::from_slice(by_column.as_slice(), (DIRECTIONS, width), device)?.t()?.contiguous()?)
}

/// A residual linear map on centred embeddings. A row's other views are its nearest neighbours.
pub struct Adapter {
    points: Rows,
    neighbours: Vec<Vec<usize>>,
    mean: Tensor,
    basis: Option<Tensor>,
    variables: [(String, Var); 1],
}

impl Adapter {
    const WEIGHT: &str = "adapter.weight";
    const MEAN: &str = "adapter.mean";
    const BASIS: &str = "adapter.basis";

    /// The tensors of the map that only centres `points`.
    pub fn untrained(points: &Rows, device: &Device) -> Result<Tuned> {
        let (mean, mut tensors, mut inputs) = (Tensor::new(points.mean(), device)?, Tuned::new(), points.width);
        if points.width > WIDEST_FULL {
            let sample: Vec<usize> = (0..points.len()).step_by(points.len().div_ceil(8192)).collect();
            tensors.insert(
                Self::BASIS.into(),
                leading_directions(&points.select(&sample).to_tensor(device)?.broadcast_sub(&mean)?)?,
            );
            inputs = DIRECTIONS;
        }
        tensors.extend([
            (Self::MEAN.into(), mean),
            (Self::WEIGHT.into(), Tensor::zeros((inputs, points.width), DType::F32, device)?),
        ]);
        Ok(tensors)
    }

    pub fn new(points: Rows, tensors: &Tuned, views: usize) -> Result<Self> {
        let neighbours = if views > 1 { nearest_neighbours(&points, views - 1) } else { Vec::new() };
        let variables = [(Self::WEIGHT.into(), variable_from(&tensors[Self::WEIGHT])?)];
        Ok(Self {
            points,
            neighbours,
            mean: tensors[Self::MEAN].clone(),
            basis: tensors.get(Self::BASIS).cloned(),
            variables,
        })
    }
}

impl Encoder for Adapter {
    fn device(&self) -> &Device {
        self.mean.device()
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
        let rows: Vec<usize> = samples.iter().map(source).collect();
        let centred = self.points.select(&rows).to_tensor(self.device())?.broadcast_sub(&self.mean)?;
        let read = self.basis.as_ref().map_or_else(|| Ok(centred.clone()), |basis| matmul(&centred, basis))?;
        Ok(unit(&(matmul(&read, &self.variables[0].1)? + centred)?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{assert_close, random};

    #[test]
    fn the_directions_span_data_of_lower_rank() -> Result<()> {
        let x = matmul(&random("mix", (200, 50)), &random("directions", (50, 1100)))?;
        let basis = leading_directions(&x)?;
        assert_close(&matmul(&matmul(&x, &basis)?, &basis.t()?)?, &x, 1e-4);
        Ok(())
    }
}
