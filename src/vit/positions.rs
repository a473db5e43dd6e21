//! Fitting stored position embeddings to another grid.

use candle_core::{Result, Tensor};

use crate::kernels::matmul;

/// `(1, 1 + from^2, width)` to `(1, 1 + to^2, width)`, by PyTorch's bicubic interpolation without antialiasing. The
/// CLS token's position may be missing.
pub fn resize(positions: &Tensor, to: usize) -> Result<Tensor> {
    let (_, count, width) = positions.dims3()?;
    let from = count.isqrt();
    let lead = count - from * from;
    if from == to {
        return Ok(positions.clone());
    }
    let line = Tensor::from_vec(bicubic_weights(from, to), (to, from), positions.device())?;
    let rows = matmul(&line, &positions.narrow(1, lead, from * from)?.reshape((from, from * width))?)?;
    let grid = matmul(&line.broadcast_left(to)?.contiguous()?, &rows.reshape((to, from, width))?)?;
    Tensor::cat(&[positions.narrow(1, 0, lead)?, grid.reshape((1, to * to, width))?], 1)
}

fn bicubic_weights(from: usize, to: usize) -> Vec<f32> {
    const A: f32 = -0.75;
    let kernel =
        |x: f32| if x <= 1.0 { ((A + 2.0) * x - A - 3.0) * x * x + 1.0 } else { A * (((x - 5.0) * x + 8.0) * x - 4.0) };
    let mut weights = vec![0.0; to * from];
    for (i, row) in weights.chunks_exact_mut(from).enumerate() {
        let centre = (i as f32 + 0.5) * from as f32 / to as f32 - 0.5;
        for offset in [-1.0, 0.0, 1.0, 2.0] {
            let tap = centre.floor() + offset;
            row[tap.clamp(0.0, from as f32 - 1.0) as usize] += kernel((centre - tap).abs());
        }
    }
    weights
}
