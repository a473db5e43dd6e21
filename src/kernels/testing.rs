//! What the numerical tests share.

use candle_core::{Device, Shape, Tensor, Var};

use super::{normal, seeded, values};

pub fn random(name: &str, shape: impl Into<Shape>) -> Tensor {
    normal(&mut seeded(0, name), shape, 1.0, &Device::Cpu).unwrap()
}

pub fn variable(name: &str, shape: impl Into<Shape>) -> Var {
    Var::from_tensor(&random(name, shape)).unwrap()
}

/// Asserts that the distance between two tensors is within `tolerance` of the second one's length.
#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f32) {
    assert_eq!(found.dims(), expected.dims());
    let length = |x: &Tensor| values(x).unwrap().iter().map(|v| v * v).sum::<f32>().sqrt();
    let [found, expected] =
        [found, expected].map(|x| Tensor::from_vec(values(x).unwrap(), x.shape(), &Device::Cpu).unwrap());
    let error = length(&(found - &expected).unwrap()) / length(&expected);
    assert!(error <= tolerance, "relative error {error} is over {tolerance}");
}

/// Asserts that `variable` has a gradient, and that `loss` changes as it says along two directions: the gradient's
/// own, and one that is half random.
#[track_caller]
pub fn assert_gradient(name: &str, variable: &Var, loss: impl Fn() -> Tensor) {
    let scalar = |x: Tensor| x.to_scalar::<f32>().unwrap();
    let dot = |a: &Tensor, b: &Tensor| scalar((a * b).unwrap().sum_all().unwrap());
    let to_unit = |x: Tensor| (&x / f64::from(dot(&x, &x).sqrt())).unwrap();
    let gradient = loss().backward().unwrap().remove(variable).unwrap_or_else(|| panic!("{name} has no gradient"));
    let (start, length) = (variable.as_detached_tensor().copy().unwrap(), dot(&gradient, &gradient).sqrt());
    assert!(length > 0.0, "{name} has a gradient of zero");
    let along = to_unit(gradient.clone());
    for direction in [to_unit((&along + to_unit(random(name, start.shape()))).unwrap()), along] {
        let at = |step: f32| {
            variable.set(&(&start + (&direction * f64::from(step)).unwrap()).unwrap()).unwrap();
            scalar(loss())
        };
        // Long enough for the loss to move well clear of f32's rounding.
        let step = (2e-3 / length).min(0.1);
        let (measured, claimed) = ((at(step) - at(-step)) / (2.0 * step), dot(&gradient, &direction));
        assert!((measured - claimed).abs() <= 0.02 * length, "{name}: the slope is {measured}, not {claimed}");
    }
    variable.set(&start).unwrap();
}

/// How many cases a property test tries: `NEWKIND_FUZZ` times the `usual` number.
pub fn cases(usual: usize) -> usize {
    usual * std::env::var("NEWKIND_FUZZ").ok().and_then(|factor| factor.parse().ok()).unwrap_or(1)
}

/// The first GPU, for the tests that only a CUDA build has.
#[cfg(feature = "cuda")]
pub fn gpu(precision: crate::config::Precision) -> super::Engine {
    super::Engine::open(crate::config::DeviceChoice::Cuda(0), precision, None::<crate::store::Cache>).unwrap()
}
