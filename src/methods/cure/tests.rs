use candle_core::{Device, Tensor};

use super::losses::*;
use super::settings::{Adjustment, Energy};
use super::*;
use crate::cluster::testing::blobs;
use crate::config::Auto;
use crate::kernels::testing::{assert_close, assert_gradient};
use crate::kernels::unit;
use crate::methods::Encoder;
use crate::methods::adapter::Adapter;
use crate::methods::step::{gradients, total};
use crate::methods::testing::*;

#[test]
fn stage_one_terms_equal_pytorchs() -> Result<()> {
    // z, u, y = F.normalize(waves(4, 3, 0.7)), F.normalize(waves(4, 3, 1.9)), tensor([0, 1, 0, 0])
    let (z, u, y) = (unit(&waves(4, 3, 0.7))?, unit(&waves(4, 3, 1.9))?, labels(&[0, 1, 0, 0], 2));
    // pairs = (1 - z @ z.T).triu(1).square().sum(); pairs / 6; pairs / 3; F.softplus(pairs / 6 - 0.9)
    assert_value(semantic_energy(&z, Energy::Mean), 1.83612);
    assert_value(semantic_energy(&z, Energy::Sum), 3.67225);
    assert_value(energy_penalty(&semantic_energy(&z, Energy::Mean)?, 0.9), 1.26697);
    assert_value(energy_penalty(&Tensor::new(500f32, &Device::Cpu)?, 1.0), 499.0);
    // s = cat([(z @ z.T).fill_diagonal_(-inf), (z * u).sum(1, True)], 1).div(0.1).log_softmax(1)
    // -0.35 * s[:, 4].mean() - 0.65 * s[[0, 0, 2, 2, 3, 3], [2, 3, 0, 3, 0, 2]].mean()
    assert_value(alignment(&z, &u, &of_all(&y), 0.35), 6.48956);
    // 0.35 * supcon(cat([z, u]), y.repeat(2), 0.07) + 0.65 * supcon(cat([z, u]), arange(4).repeat(2), 1)
    assert_value(contrastive_alignment(&z, &u, &of_all(&y), 0.35), 4.5608);
    Ok(())
}

#[test]
fn stage_two_terms_equal_pytorchs() -> Result<()> {
    // c, y, f = waves(6, 3, 0.9) / 2, tensor([1, -1, -1] * 2), tensor([0.75, 0.25, 0.5]); p = (c / 0.1).softmax(1)
    let (c, y) = ((waves(6, 3, 0.9) / 2.0)?, labels(&[1, -1, -1, 1, -1, -1], 2));
    let (log_p, f) = (log_posterior(&c)?, class_frequencies(&labels(&[0, 0, -1, 0, 1], 2), 3, &Device::Cpu)?);
    // F.cross_entropy(c / 0.1, y, ignore_index=-1)
    assert_value(cross_entropy(&log_p, &of_all(&y)), 2.06682);
    // (F.kl_div(p[:3].log(), p[3:], reduction="batchmean") + the same swapped) / 2
    assert_value(symmetric_kl(&log_p), 4.85934);
    // -((c / 0.05).softmax(1).roll(3, 0) * a).sum(1)[y < 0].mean()
    // with a = (p + f).log(), and with a = (c / 0.1 + f.log()).log_softmax(1)
    for (form, expected) in [(Adjustment::Probabilities, 0.681311), (Adjustment::Logits, 5.0531)] {
        assert_value(self_distillation(&teacher(&c, 0.05)?, &adjusted(&log_p, &f, form)?, &of_all(&y)), expected);
    }
    // m = (c * tensor([1.2, 1.2, 1]) / 0.1).softmax(1).mean(0); (m * m.log()).sum()
    assert_value(entropy_regulariser(&virtual_sampling(&c, 2, 1.2)?, None), -1.05776);
    // A mean prediction that follows the sizes scores what a uniform one does without them.
    let sizes = Tensor::new(&[0.3f32, 0.9, 1.8], &Device::Cpu)?;
    assert_value(entropy_regulariser(&sizes.log()?.unsqueeze(0)?, Some(&sizes)), -(3f32.ln()));
    Ok(())
}

#[test]
fn every_tensor_of_stage_one_has_the_gradient_of_finite_differences() -> Result<()> {
    for (first, alignment) in [(0, "tune_alignment = 'linear'"), (2, "tune_alignment = 'mlp'")] {
        let (settings, encoder, labels) =
            (settled::<Cure>(alignment).0, blocks(first)?, labels(&[0, 1, 2, 0, 1, 2], 3));
        assert_eq!(encoder.variables().len(), 17 * (3 - first));
        assert_all_gradients(&encoder, &StageOne::new(&settings, 0, &labels, &encoder)?, &labels, 1)?;
    }
    Ok(())
}

#[test]
fn every_tensor_of_stage_two_has_the_gradient_of_finite_differences() -> Result<()> {
    let ((own, shared), labels, points) =
        (settled::<Cure>("contrastive_weight = 1"), labels(&[0, 1, -1, -1, 0, -1], 2), blobs(3, 2, 10, 1.0));
    let adapter = Adapter::new(points, &labels, 2, &Tuned::new(), &Device::Cpu)?;
    for encoder in [&blocks(2)? as &dyn Encoder, &adapter] {
        assert_all_gradients(encoder, &StageTwo::new(&own, &shared, &labels, 3, encoder)?, &labels, 2)?;
    }
    Ok(())
}

#[test]
fn distillation_trains_the_student_and_not_the_teacher() -> Result<()> {
    let (c, y) = (candle_core::Var::from_tensor(&(waves(4, 3, 0.9) / 4.0)?)?, labels(&[-1; 4], 1));
    let (fixed, f) = (teacher(&c, 0.05)?, class_frequencies(&labels(&[0], 1), 3, &Device::Cpu)?);
    assert!(!fixed.track_op());
    let student = || adjusted(&log_posterior(&c)?, &f, Adjustment::Probabilities);
    assert_gradient("cosines", &c, || self_distillation(&fixed, &student().unwrap(), &of_all(&y)).unwrap());
    Ok(())
}

#[test]
fn a_batch_in_chunks_has_the_same_gradients() -> Result<()> {
    let (encoder, samples) = (blocks(0)?, samples(2).repeat(3));
    assert!(samples.len() > encoder.chunk());
    let loss = |features: &Tensor| Ok(vec![("energy", 1.0, semantic_energy(features, Energy::Sum)?)]);
    let input = encoder.load(&samples)?;
    let whole = total(loss(&encoder.encode(&input)?)?)?.0.backward()?;
    let (chunked, _) = gradients(&encoder, &input, loss)?;
    for (_, variable) in encoder.variables() {
        assert_close(chunked.get(variable).unwrap(), whole.get(variable).unwrap(), 1e-4);
    }
    Ok(())
}

#[test]
fn stage_one_is_short_whatever_the_size() {
    for (labelled, epochs) in [(18, 10), (1308, 10), (20_000, 2)] {
        let mut own = Asked::default();
        Cure::settle(
            &mut own,
            &mut Default::default(),
            &Facts { rows: 3 * labelled, labelled, has_images: true, tunes_one_block: false, on_cpu: true },
        );
        assert_eq!(own.tune_epochs, Auto::Is(epochs));
    }
}

#[cfg(feature = "cuda")]
#[test]
fn on_cuda_both_stages_have_the_cpus_gradients() -> Result<()> {
    for (first, alignment) in [(0, "tune_alignment = 'linear'"), (2, "tune_alignment = 'mlp'")] {
        let (settings, labels) = (settled::<Cure>(alignment).0, labels(&[0, 1, 2, 0, 1, 2], 3));
        assert_same_on_cuda(first, &labels, 1, |encoder| Ok(Box::new(StageOne::new(&settings, 0, &labels, encoder)?)))?;
    }
    let (own, shared) = settled::<Cure>("contrastive_weight = 1");
    let labels = crate::cluster::Labels { absent: vec![1], ..labels(&[0, 1, -1, -1, 0, -1], 2) };
    assert_same_on_cuda(2, &labels, 2, |encoder| Ok(Box::new(StageTwo::new(&own, &shared, &labels, 3, encoder)?)))
}
