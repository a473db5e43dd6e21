use candle_core::{Device, Tensor};

use super::alignment::{Aligned, matched, misaligned};
use super::losses::*;
use super::*;
use crate::cluster::testing::blobs;
use crate::cluster::{Labels, Rows};
use crate::kernels::unit;
use crate::methods::adapter::Adapter;
use crate::methods::testing::*;
use crate::methods::{Batch, Encoder, Objective, Shared};

#[test]
fn the_terms_equal_pytorchs() -> Result<()> {
    // z, u, y = F.normalize(waves(8, 3, 0.7)), F.normalize(waves(3, 3, 1.9)), tensor([0, -1, 0, -1] * 2)
    let (z, u, y) = (unit(&waves(8, 3, 0.7))?, unit(&waves(3, 3, 1.9))?, labels(&[0, -1, 0, -1].repeat(2), 1));
    // supcon(z[y >= 0], y[y >= 0], 0.1); supcon(z[y < 0], arange(2).repeat(2), 0.4)
    let [by_class, by_image] = multi_task_pretraining(&z, &of_all(&y))?;
    assert_value(Ok(by_class), 5.6829);
    assert_value(Ok(by_image), 2.22650);
    // F.cross_entropy(z @ u.T / 0.1, tensor([0, -1, 2, 1] * 2), ignore_index=-1)
    let (classes, targets) = (Tensor::arange(0u32, 3, &Device::Cpu)?, labels(&[0, -1, 2, 1].repeat(2), 3));
    assert_value(prototypical_contrast(&z, &u, &classes, &of_all(&targets).classes), 2.48080);
    // p = (z @ u.T / 0.1).softmax(1); H = -(p * p.log()).sum(1); (H + 1.3 * H.exp() * (p * (3 * p).log()).sum(1)).mean()
    assert_value(patch_entropy_balance(&log_distribution(&z, &u)?, 1.3), 1.64020);
    // F.cross_entropy(waves(2, 3, 0.9), tensor([2, 0]))
    assert_value(cross_entropy(&waves(2, 3, 0.9), &Tensor::new(&[2u32, 0], &Device::Cpu)?), 0.64990);
    Ok(())
}

#[test]
fn every_tensor_of_both_phases_has_the_gradient_of_finite_differences() -> Result<()> {
    let labels = labels(&[0, 1, -1, -1, 0, -1], 2);
    let ((own, shared), encoder) = (settled::<Sepnet>("ce_weight = 1"), blocks(2)?);
    assert_all_gradients(&encoder, &Pretraining::new(&own, 0, &encoder)?, &labels, 2)?;
    assert_all_gradients(&encoder, &Prototypical::new(&own, &shared, &labels, 3, &encoder)?, &labels, 1)?;
    // The patches alone reach the last block too.
    let input = encoder.load(&samples(1))?;
    let patches = || encoder.patches(&input, 6).unwrap().unwrap().flatten_to(1).unwrap();
    let prototypes = unit(&waves(3, encoder.width(), 0.3))?;
    for (name, variable) in encoder.variables() {
        let loss = || patch_entropy_balance(&log_distribution(&patches(), &prototypes).unwrap(), 1.3).unwrap();
        crate::kernels::testing::assert_gradient(name, variable, loss);
    }
    Ok(())
}

#[test]
fn the_memory_moves_towards_a_batch() -> Result<()> {
    let ((own, shared), labels) = (settled::<Sepnet>("memory_momentum = 0.75"), labels(&[0, -1, -1, -1], 1));
    let points = blobs(2, 2, 5, 0.3);
    let encoder = Adapter::new(points.clone(), &labels, 1, &Tuned::new(), &Device::Cpu)?;
    let objective = Prototypical::new(&own, &shared, &labels, 2, &encoder)?;
    objective.begin_epoch(0, &encoder)?;
    objective.before_steps()?;
    let (features, input) = (&points.select(&[3]).to_tensor(&Device::Cpu)?, &encoder.load(&samples(1)[2..3])?);
    objective.loss(&Batch {
        features,
        labels: &of_rows(&labels, &[2], &Device::Cpu),
        input,
        encoder: &encoder,
        progress: 0.0,
    })?;
    let memory = Rows::from_tensor(&objective.state()[0].1)?;
    assert!((memory.row(2)[0] - 0.75 * points.row(2)[0] - 0.25 * points.row(3)[0]).abs() < 1e-6);
    assert!((memory.row(1)[0] - points.row(1)[0]).abs() < 1e-6);
    Ok(())
}

#[test]
fn the_quantile_drops_the_worst_matches() -> Result<()> {
    // Blobs 0 to 3 are known, of which blob 1 has no unlabelled row; blob 4 is new.
    let points = blobs(5, 20, 16, 0.1);
    let of_row = (0..100).map(|row| (row % 5 == 1 || (row < 50 && row % 5 < 4)).then_some(row % 5)).collect();
    let (labels, shared) =
        (Labels::new(of_row, 4), Shared { absent: crate::config::AbsentRule::Quantile, ..settled::<Sepnet>("").1 });
    let aligned = Aligned::find(&points, &labels, 5, 0.75, shared, &Device::Cpu)?;
    assert_eq!(aligned.absent, [1]);
    assert!(aligned.targets(&points, &labels).into_iter().enumerate().all(|(row, class)| class == row % 5));
    // With fewer clusters than classes, the class that is left over is the worst.
    assert_eq!(misaligned(&matched(&points.select(&[0, 1, 2]), &points.select(&[7, 5]))?, 1), [1]);

    let unlabelled = points.select(&labels.unlabelled());
    let mut shifted = aligned.prototypes.clone();
    shifted.values.iter_mut().for_each(|value| *value += 0.05);
    let shifted = Aligned { prototypes: shifted.into_unit(), absent: vec![1] };
    assert!(aligned.rank_spread(&unlabelled) < shifted.rank_spread(&unlabelled));
    Ok(())
}

#[test]
fn labels_keep_a_large_class_in_one_cluster() -> Result<()> {
    // Blobs 0 and 1 are one known class. Blob 2 is another, and blob 3, which is new, lies close to it.
    let mut points = blobs(4, 40, 16, 0.1);
    for row in (3..160).step_by(4) {
        let beside = points.row(row - 1).to_vec();
        points.values[16 * row..][..16].iter_mut().zip(beside).for_each(|(value, other)| *value += other);
    }
    let (points, class) = (points.into_unit(), |row: usize| (row % 4).saturating_sub(1));
    let labels = Labels::new((0..160).map(|row| (row < 80 && row % 4 < 3).then(|| class(row))).collect(), 2);
    let aligned = Aligned::find(&points, &labels, 3, 0.75, settled::<Sepnet>("").1, &Device::Cpu)?;
    assert_eq!(aligned.targets(&points, &labels), Vec::from_iter((0..160).map(class)));
    Ok(())
}

#[cfg(feature = "cuda")]
#[test]
fn on_cuda_both_phases_have_the_cpus_gradients() -> Result<()> {
    let ((own, shared), labels) = (settled::<Sepnet>("ce_weight = 1"), labels(&[0, 1, -1, -1, 0, -1], 2));
    assert_same_on_cuda(2, &labels, 2, |encoder| Ok(Box::new(Pretraining::new(&own, 0, encoder)?)))?;
    assert_same_on_cuda(2, &labels, 1, |encoder| Ok(Box::new(Prototypical::new(&own, &shared, &labels, 3, encoder)?)))
}
