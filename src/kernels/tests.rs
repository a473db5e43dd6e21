//! Each kernel against its composed twin, at sizes that fill no vector register evenly.

use candle_core::{Device, IndexOp, Result, Tensor, Var};

use super::testing::{assert_close, random, variable};
use super::*;
use crate::config::Precision;

fn assert_twins(fast: Tensor, twin: Tensor, variables: &[&Var]) -> Result<()> {
    assert_close(&fast, &twin, 1e-5);
    let probe = random("probe", fast.shape());
    let (fast, twin) = ((fast * &probe)?.sum_all()?.backward()?, (twin * &probe)?.sum_all()?.backward()?);
    for variable in variables {
        assert_close(fast.get(variable).unwrap(), twin.get(variable).unwrap(), 1e-4);
    }
    Ok(())
}

#[test]
fn matmul_equals_candles() -> Result<()> {
    for rows in [1, 7] {
        let (a, b) = (variable("a", (rows, 37)), variable("b", (19, 37)));
        assert_twins(matmul(&a, &b.t()?)?, a.matmul(&b.t()?)?, &[&a, &b])?;
    }
    let (x, weight, bias) = (variable("x", (7, 37)), variable("weight", (19, 37)), variable("bias", 19));
    assert_twins(
        cpu::matmul::affine(&x, &weight, &bias)?,
        x.matmul(&weight.t()?)?.broadcast_add(&bias)?,
        &[&x, &weight, &bias],
    )?;
    let (a, b) = (variable("a", (5, 3, 11)), variable("b", (3, 11, 33)));
    let stacked = a.transpose(0, 1)?;
    assert_twins(matmul(&stacked, &b)?, stacked.contiguous()?.matmul(&b)?, &[&a, &b])
}

#[test]
fn gelu_equals_candles() -> Result<()> {
    let x = variable("x", (5, 67));
    let wide = (x.as_tensor() * 4.0)?;
    assert_twins(gelu(&wide)?, wide.gelu_erf()?, &[&x])
}

#[test]
fn the_rough_gelu_keeps_its_bound() -> Result<()> {
    let x = (Tensor::arange(-3000f32, 3000.0, &Device::Cpu)? / 100.0)?;
    assert!(
        values(&x)?
            .into_iter()
            .zip(values(&x.gelu_erf()?)?)
            .all(|(x, exact)| (cpu::gelu::rough_gelu(x) - exact).abs() < 1e-3)
    );
    Ok(())
}

#[test]
fn fused_norm_and_attention_equal_their_twins() -> Result<()> {
    let x = variable("x", (2, 17, 3 * 42));
    let norm = LayerNorm { gain: random("gain", 126), shift: random("shift", 126), epsilon: 1e-6 };
    assert_close(&norm.forward(&x.detach())?, &norm.forward(&x)?, 1e-5);
    let wide = variable("wide", (1, 67, 3 * 130));
    for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Bf16, 8e-3)] {
        assert_close(&attention(&x.detach(), 3, precision)?, &composed::attention(&x, 3)?, tolerance);
        assert_close(&attention(&wide.detach(), 2, precision)?, &composed::attention(&wide, 2)?, tolerance);
    }
    Ok(())
}

#[test]
fn frozen_layers_equal_the_plain_one_whatever_the_batch() -> Result<()> {
    // Only the second shape takes AVX2's own 8-bit product.
    [(59, 1101), (48, 1088)].into_iter().try_for_each(assert_frozen_equals_plain)
}

fn assert_frozen_equals_plain((outputs, inputs): (usize, usize)) -> Result<()> {
    let layer = || Linear::new(random("weight", (outputs, inputs)), random("bias", outputs));
    let (x, residual) = (random("x", (3, 19, inputs)), random("residual", (3, 19, outputs)));
    let bf16 = has_bf16_dot_product().then_some((Precision::Bf16, 5e-3));
    for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Int8, 0.025)].into_iter().chain(bf16) {
        let frozen = layer().frozen(precision)?;
        assert_close(&frozen.forward(&x)?, &layer().forward(&x)?, tolerance);
        assert_close(&frozen.forward_gelu(&x)?, &layer().forward_gelu(&x)?, tolerance);
        assert_close(&frozen.forward_add(&x, &residual)?, &layer().forward_add(&x, &residual)?, tolerance);
    }
    for layer in [layer(), layer().frozen(Precision::F32)?, layer().frozen(Precision::Int8)?] {
        assert_eq!(values(&layer.forward(&x.i((2, 6..7))?)?)?, values(&layer.forward(&x)?.i((2, 6))?)?);
    }
    Ok(())
}

#[test]
fn stored_tokens_read_back_and_are_attended_in_place() -> Result<()> {
    let x = ((random("x", (4, 11, 107)) * 3.0)? + 1.0)?;
    for (eight_bit, tolerance) in [(false, 5e-4), (true, 8e-3)] {
        let format = TokenFormat { tokens: 11, width: 107, eight_bit, epsilon: 1e-6 };
        let batch = Gathered::new(&format.store(&x)?, &Device::Cpu)?;
        let (raw, stored) = (batch.raw(Precision::F32)?, TokenBatch::Stored(&batch));
        assert_close(&raw, &x, tolerance);
        assert_close(&stored.cls()?, &x.i((.., 0))?, 0.0);

        let reach = variable("reach", (5, 4, 107));
        let soft = (reach.as_tensor() * 0.1)?;
        let Gathered::Cpu(records) = &batch else { unreachable!() };
        let mut scratch = vec![std::mem::MaybeUninit::uninit(); 11 * 107];
        let decoded: Vec<f32> = records.iter().flat_map(|record| record.decode(0, &mut scratch).to_vec()).collect();
        let twin = composed::attend(&soft, &Tensor::from_vec(decoded, x.shape(), &Device::Cpu)?)?;
        assert_twins(attend(&soft, &stored)?, twin, &[&reach])?;
    }
    Ok(())
}

#[test]
fn sgd_follows_the_momentum_rule() -> Result<()> {
    let rule = SgdRule { lr: 0.1, momentum: 0.9, weight_decay: 0.5 };
    let (weight, velocity) = (Var::new(&[1f32], &Device::Cpu)?, Var::new(&[0f32], &Device::Cpu)?);
    for _ in 0..2 {
        sgd_step(&weight, &velocity, &Tensor::new(&[2f32], &Device::Cpu)?, rule)?;
    }
    // v = 2.5, w = 0.75; then v = 2.25 + 2 + 0.375, w = 0.75 - 0.4625.
    assert_close(&weight, &Tensor::new(&[0.2875f32], &Device::Cpu)?, 1e-6);
    Ok(())
}

#[test]
fn adamw_equals_candles() -> Result<()> {
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};
    let (ours, theirs) = (variable("w", (5, 7)), variable("w", (5, 7)));
    let (mean, square) = (Var::from_tensor(&ours.zeros_like()?)?, Var::from_tensor(&ours.zeros_like()?)?);
    let mut reference = AdamW::new(vec![theirs.clone()], ParamsAdamW { lr: 0.1, ..Default::default() })?;
    for step in 1..5u32 {
        reference.backward_step(&theirs.sin()?.sum_all()?)?;
        let (gradient, step) = (ours.as_detached_tensor().cos()?, &Tensor::new(step, &Device::Cpu)?);
        adam_step(&ours, [&mean, &square], &gradient, AdamRule { lr: 0.1, weight_decay: 0.01, step })?;
    }
    assert_close(&ours, &theirs, 1e-5);
    Ok(())
}
