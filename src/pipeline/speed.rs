//! How quick this machine's cores are, measured in a few hundredths of a second.

use std::time::Instant;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use crate::config::Precision;
use crate::kernels::Linear;
use crate::tokens::Images;

/// The seconds that one multiplication of a matrix product takes in some `precision`, with all cores at work.
pub fn seconds_per_product(precision: Precision) -> Result<f64> {
    const ROWS: usize = 192;
    const WIDTH: usize = 768;
    let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32, &Device::Cpu);
    let (layer, x) = (Linear::new(ones(&[WIDTH, WIDTH])?, ones(&[WIDTH])?).frozen(precision)?, ones(&[ROWS, WIDTH])?);
    let mut least = f64::INFINITY;
    for _ in 0..4 {
        let started = Instant::now();
        let cores = rayon::broadcast(|_| layer.forward(&x)).into_iter().collect::<Result<Vec<_>, _>>()?.len();
        least = least.min(started.elapsed().as_secs_f64() / cores as f64);
    }
    Ok(least / (ROWS * WIDTH * WIDTH) as f64)
}

/// The seconds that decoding one of the images takes, with all cores at work, from a few of them.
pub fn seconds_per_picture(images: Images) -> Result<f64> {
    let (dataset, view, all) = (images.dataset, images.view(0, 0), images.dataset.labels.len());
    let (rows, mut seconds) = (Vec::from_iter((0..all).step_by(all.div_ceil(4))), 0.0);
    dataset.read(&rows, |row, content| {
        let started = Instant::now();
        // What cannot be read is reported when its turn comes.
        let _ = content.map(|bytes| view.picture(&bytes, dataset.digests[row], true));
        seconds += started.elapsed().as_secs_f64();
        Ok(())
    })?;
    Ok(seconds / (rows.len() * rayon::current_num_threads()) as f64)
}
