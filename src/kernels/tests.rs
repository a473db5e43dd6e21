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
        matmul::affine(&x, &weight, &bias)?,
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
            .all(|(x, exact)| (gelu::rough_gelu(x) - exact).abs() < 1e-3)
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
    let layer = || Linear::new(random("weight", (59, 1101)), random("bias", 59));
    let (x, residual) = (random("x", (3, 7, 1101)), random("residual", (3, 7, 59)));
    let bf16 = has_bf16_dot_product().then_some((Precision::Bf16, 5e-3));
    for (precision, tolerance) in
        [(Precision::F32, 1e-5), (Precision::F16, 5e-3), (Precision::Int8, 0.025)].into_iter().chain(bf16)
    {
        let frozen = layer().frozen(precision)?;
        let f32 = |y: Tensor| y.to_dtype(candle_core::DType::F32);
        assert_close(&f32(frozen.forward(&x)?)?, &layer().forward(&x)?, tolerance);
        assert_close(&f32(frozen.forward_gelu(&x)?)?, &layer().forward_gelu(&x)?, tolerance);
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
        let batch: Vec<_> = values(&x)?.chunks(11 * 107).map(|image| format.encode(image)).collect();
        assert_close(&Tokens::raw(&batch, &Device::Cpu)?, &x, tolerance);
        let stored = TokenBatch::Stored(&batch, &Device::Cpu);
        assert_close(&stored.cls()?, &x.i((.., 0))?, 0.0);

        let reach = variable("reach", (5, 4, 107));
        let soft = (reach.as_tensor() * 0.1)?;
        let twin = composed::attend(&soft, &Tokens::standardised(&batch, &Device::Cpu)?)?;
        assert_twins(attend(&soft, &stored)?, twin, &[&reach])?;
    }
    Ok(())
}

#[test]
fn sgd_follows_the_momentum_rule() -> Result<()> {
    let rule = SgdRule { lr: 0.1, momentum: 0.9, weight_decay: 0.5 };
    for step in [sgd_step, descent::composed_step] {
        let (weight, velocity) = (Var::new(&[1f32], &Device::Cpu)?, Var::new(&[0f32], &Device::Cpu)?);
        for _ in 0..2 {
            step(&weight, &velocity, &Tensor::new(&[2f32], &Device::Cpu)?, rule)?;
        }
        // v = 2.5, w = 0.75; then v = 2.25 + 2 + 0.375, w = 0.75 - 0.4625.
        assert_close(&weight, &Tensor::new(&[0.2875f32], &Device::Cpu)?, 1e-6);
    }
    Ok(())
}
