//! Each kernel against its twin on the CPU, forward and backward, at sizes that fill no tile evenly.

use anyhow::Result;
use candle_core::{DType, Device, IndexOp, Tensor, Var};
use rand::Rng;

use super::{Gpu, operand_type};
use crate::config::Precision::{self, Bf16, F16, F32};
use crate::kernels::gradients::record;
use crate::kernels::testing::{assert_close, gpu, random};
use crate::kernels::*;

/// Asserts that `function` of random inputs of some `shapes`, and each input's gradient, are the same on both devices.
#[track_caller]
fn assert_twins(
    precision: Precision,
    tolerance: f32,
    shapes: &[&[usize]],
    function: impl Fn(&[Tensor]) -> candle_core::Result<Tensor>,
) {
    let on = |device: &Device| -> Result<Vec<Tensor>> {
        let input = |(i, shape): (usize, &&[usize])| {
            Var::from_tensor(&random(&format!("input {i}"), *shape).to_device(device)?)
        };
        let inputs = shapes.iter().enumerate().map(|each| Ok(input(each)?.into_inner())).collect::<Result<Vec<_>>>()?;
        let (gradients, out) = differentiate(|| {
            let out = rounded(&function(&inputs)?, F32)?;
            Ok(((&out * random("probe", out.shape()).to_device(device)?)?.sum_all()?, out))
        })?;
        Ok([out].into_iter().chain(inputs.iter().map(|input| gradients.get(input).unwrap().clone())).collect())
    };
    let engine = gpu(precision);
    for (found, expected) in on(&engine.device).unwrap().iter().zip(on(&Device::Cpu).unwrap()) {
        assert_close(found, &expected, tolerance);
    }
}

/// On a GPU, `x` in the type that a layer of this `precision` takes.
fn rounded(x: &Tensor, precision: Precision) -> candle_core::Result<Tensor> {
    let Some(gpu) = Gpu::of(x) else { return Ok(x.clone()) };
    let input = x.clone();
    record(gpu.pointwise("Same", x, None, operand_type(precision))?, &[x], move |gpu, slope, gradients| {
        gradients.add(&input, || gpu.cast(slope, input.dtype()))
    })
}

fn numbers(values: &[u32], like: &Tensor) -> candle_core::Result<Tensor> {
    constant(values.to_vec(), values.len(), like.device())
}

#[test]
fn products_take_any_strides() {
    for rows in [1, 7] {
        assert_twins(F32, 1e-5, &[&[rows, 37], &[19, 37]], |x| dots(&x[0], &x[1]));
        assert_twins(F32, 1e-5, &[&[37, rows], &[37, 1]], |x| matmul(&x[0].t()?, &x[1]));
        assert_twins(F16, 2e-3, &[&[rows, 3, 11], &[3, 11, 33]], |x| matmul(&x[0].transpose(0, 1)?, &x[1]));
        assert_twins(F32, 1e-5, &[&[rows, 21], &[21, 21]], |x| spread_heads(&x[0], &x[1], 3));
        assert_twins(F32, 1e-5, &[&[3, rows, 21], &[21, 21]], |x| join_heads(&x[0], &x[1]));
    }
    assert_twins(F32, 1e-5, &[&[5, 9]], |x| dots(&x[0], &x[0]));
}

#[test]
fn linear_layers_train_and_freeze_in_every_precision() -> Result<()> {
    let shapes: [&[usize]; 4] = [&[3, 411, 37], &[19, 37], &[19], &[3, 411, 19]];
    for (precision, tolerance) in [(F32, 1e-5), (F16, 2e-3), (Bf16, 1e-2)] {
        let layer = |x: &[Tensor]| Linear::new(x[1].clone(), x[2].clone());
        assert_twins(precision, tolerance, &shapes[..3], |x| layer(x).forward(&rounded(&x[0], precision)?));
        assert_twins(precision, 2.0 * tolerance, &shapes[..3], |x| layer(x).forward_gelu(&rounded(&x[0], precision)?));
        assert_twins(precision, tolerance, &shapes, |x| layer(x).forward_add(&rounded(&x[0], precision)?, &x[3]));

        let (engine, x) = (gpu(precision), shapes.map(|shape| random("x", shape)));
        let there = x.iter().map(|x| x.to_device(&engine.device)).collect::<Result<Vec<_>, _>>()?;
        let frozen = layer(&there).frozen(precision)?;
        assert_close(&frozen.forward_gelu(&there[0])?, &layer(&x).forward_gelu(&x[0])?, tolerance);
        assert_close(&frozen.forward_add(&there[0], &there[3])?, &layer(&x).forward_add(&x[0], &x[3])?, tolerance);
    }
    Ok(())
}

#[test]
fn layer_norm_carries_the_residuals_gradient() {
    for (width, precision, tolerance) in [(37, F32, 1e-5), (264, F32, 1e-5), (264, Bf16, 1e-2)] {
        assert_twins(precision, tolerance, &[&[3, 5, width], &[width], &[width], &[width, width], &[width]], |x| {
            let norm = LayerNorm { gain: x[1].clone(), shift: x[2].clone(), epsilon: 1e-6 };
            Linear::new(x[3].clone(), x[4].clone()).forward_add(&norm.forward_for(&x[0], precision)?, &x[0])
        });
        assert_twins(F32, 1e-5, &[&[9, width]], |x| standardise(&((&x[0] * 3.0)? + 5.0)?, 1e-6));
    }
}

#[test]
fn the_small_operations() {
    for width in [1, 37, 72] {
        let matrix: &[usize] = &[11, width];
        assert_twins(F32, 1e-5, &[matrix], |x| gelu(&(&x[0] * 3.0)?));
        assert_twins(F32, 1e-5, &[matrix], |x| softplus(&(&x[0] * 60.0)?));
        assert_twins(F32, 1e-5, &[matrix], |x| log(&affine(&exp(&x[0])?, 0.3, 2.0)?));
        assert_twins(F32, 1e-5, &[&[width, 1]], |x| sum_times(&x[0], -0.3));
        assert_twins(F32, 1e-5, &[matrix, matrix], |x| plus(&x[0], &x[1]));
        assert_twins(F32, 1e-5, &[matrix], |x| mean_row(&x[0]));
        assert_twins(F32, 1e-5, &[matrix, &[width]], |x| plus(&x[0], &x[1]));
        assert_twins(F32, 1e-5, &[matrix, &[width]], |x| times_row(&x[0], &x[1]));
        assert_twins(F32, 1e-5, &[matrix, &[11]], |x| scale_rows(&x[0], &x[1]));
        assert_twins(F32, 1e-5, &[matrix, matrix], |x| row_dots(&x[0], &x[1]));
        assert_twins(F32, 1e-6, &[&[3, 11, width]], |x| select_rows(&x[0], &numbers(&[10, 0, 4], &x[0])?));
        let longer: &[usize] = &[2, 5, width + 2];
        assert_twins(F32, 1e-5, &[longer], |x| unit(&x[0]));
        assert_twins(F32, 2e-5, &[longer], |x| softmax(&x[0], 0.3));
        assert_twins(F32, 1e-5, &[longer], |x| log_softmax(&x[0], 0.01));
    }
    let terms = |x: &[Tensor]| weighted_sum(&[(0.5, x[0].clone()), (-2.0, x[1].sqr()?), (3.0, x[0].clone())]);
    assert_twins(F32, 1e-6, &[&[], &[]], |x| terms(x).and_then(|(total, parts)| parts.broadcast_mul(&total)));
    for but_itself in [false, true] {
        assert_twins(F32, 1e-5, &[&[41, 35]], |x| {
            let keys = |count: u32| {
                numbers(&Vec::from_iter((0..count).map(|i| if i % 5 == 0 { NOBODY } else { i % 29 })), &x[0])
            };
            mean_surprise(&x[0], Partners { rows: &keys(41)?, columns: &keys(35)?, but_itself })
        });
    }
}

#[test]
fn attention_on_the_tensor_cores() {
    for (tokens, heads, head, precision, tolerance) in [
        (1, 1, 8, F16, 3e-3),
        (17, 3, 16, F16, 3e-3),
        (64, 1, 88, F16, 3e-3),
        (197, 2, 64, F16, 3e-3),
        (197, 2, 64, Bf16, 2e-2),
        (17, 3, 5, F32, 1e-5),
    ] {
        let shape = [2, tokens, 3 * heads * head];
        assert_twins(precision, tolerance, &[&shape], |x| attention(&rounded(&x[0], precision)?, heads, precision));
    }
}

#[test]
fn stored_tokens_are_read_in_place_from_either_side_of_the_bus() -> Result<()> {
    for (tokens, width, heads) in [(11, 40, 5), (197, 768, 12), (33, 264, 17)] {
        let x = ((random("x", (5, tokens, width)) * 3.0)? + 1.0)?;
        for (eight_bit, precision, tolerance) in [(false, F32, 1e-3), (false, F16, 3e-3), (true, F16, 2e-2)] {
            let format = TokenFormat { tokens, width, eight_bit, epsilon: 1e-6 };
            let gathered = |device: &Device| {
                let mut stored = format.store(&x.to_device(device)?)?;
                if device.is_cuda() {
                    let away = Shelf::new(device, format, 3, true)?.keep(&stored[..3])?;
                    stored = [away, Shelf::new(device, format, 2, false)?.keep(&stored[3..])?].concat();
                }
                Gathered::new(&[3, 0, 1, 4, 0, 2].map(|i| stored[i].clone()), device)
            };
            let (engine, expected) = (gpu(precision), x.index_select(&numbers(&[3, 0, 1, 4, 0, 2], &x)?, 0)?);
            assert_close(&gathered(&engine.device)?.raw(precision)?, &expected, tolerance / 2.0);
            assert_close(&gathered(&engine.device)?.part(1, 4)?.cls()?, &expected.i((1..5, 0))?, 0.0);
            // The gradient is far under what f16 can hold.
            assert_twins(precision, tolerance, &[&[heads, 6, width]], |reach| {
                let reach = (&reach[0] * (2.0 / (width as f64).sqrt()))?;
                attend(&reach, &TokenBatch::Stored(&gathered(reach.device())?))? * 1e-12
            });
        }
    }
    assert_twins(F32, 1e-4, &[&[3, 2, 19], &[2, 7, 19]], |x| attend(&x[0], &TokenBatch::Live(&x[1], 1e-6)));
    Ok(())
}

#[test]
fn pictures_are_resized_cropped_padded_and_mirrored_as_on_the_cpu() -> Result<()> {
    [false, true].into_iter().try_for_each(assert_same_pictures)
}

fn assert_same_pictures(linear: bool) -> Result<()> {
    let span = |size, start, extent, to, len| Span { size, start, extent, to, len };
    let patching = Patching { patch: 7, mean: [0.485, 0.456, 0.406], deviation: [0.229, 0.224, 0.225] };
    let pictures = [
        ([span(35, 0.0, 35.0, 0, 35); 2], false),
        ([span(9, 0.3, 7.9, 0, 35), span(5, 0.0, 4.4, 0, 35)], true),
        ([span(131, 41.7, 70.0, 0, 35), span(77, 9.2, 60.5, 0, 35)], true),
        ([span(50, 0.0, 49.9, 0, 35), span(20, 0.0, 19.9, 17, 14)], false),
        ([span(1, 0.0, 0.9, 20, 1), span(300, 0.0, 299.0, 0, 35)], true),
    ];
    let pictures = pictures.map(|(spans, mirrored)| {
        let mut pixels = vec![0; 3 * spans[0].size * spans[1].size];
        seeded(0, "pixels").fill_bytes(&mut pixels);
        Picture { pixels, spans, mirrored, linear, side: 35 }
    });
    let prepared = |on_cpu| pictures.iter().map(|picture| picture.clone().prepared(on_cpu)).collect::<Result<Vec<_>>>();
    let (engine, expected) = (gpu(F32), cpu::pictures::cut_patches(&prepared(true)?, patching)?);
    let found = Gpu::on(&engine.device).unwrap().cut_patches(&prepared(false)?, patching, F32)?;
    let levels = ((found.to_device(&Device::Cpu)? - expected)?.abs()? * (255.0 * 0.224))?.flatten_from(1)?;
    // The CPU's weights are whole numbers, so now and then a level rounds the other way.
    assert!(values(&levels.max(1)?)?.iter().all(|&most| most < 2.1), "{}", levels.max(1)?);
    assert!(values(&levels.mean(1)?)?.iter().all(|&mean| mean < 0.02), "{}", levels.mean(1)?);
    Ok(())
}

#[test]
fn replayed_optimisers_follow_their_inputs() -> Result<()> {
    let train = |device: &Device, count: usize| -> Result<Tensor> {
        let variable = |name| Var::from_tensor(&random(name, (count, 3)).abs()?.to_device(device)?);
        let [a, b, velocity, mean, square, table] = ["a", "b", "v", "m", "s", "t"].map(|name| variable(name).unwrap());
        let (mut replay, mut losses) = (Replay::new(device, true), Vec::new());
        for step in 1..7u32 {
            let inputs = [Tensor::new(step, &Device::Cpu)?, Tensor::new(&[step, 0], &Device::Cpu)?];
            losses.push(replay.run(&inputs, |inputs| {
                let (gradients, loss) = differentiate(|| {
                    let rows = select_rows(&table.as_detached_tensor(), &inputs[1])?;
                    let loss = log_softmax(&dots(&rows, &(a.as_tensor() * b.as_tensor())?)?, 2.0)?.mean_all()?;
                    replace_rows(
                        &table.as_detached_tensor(),
                        &inputs[1],
                        &times_row(&rows, &constant(vec![0.5f32, 1.0, 2.0], 3, device)?)?,
                    )?;
                    Ok((loss.clone(), loss.detach()))
                })?;
                sgd_step(
                    &a,
                    &velocity,
                    gradients.get(&a).unwrap(),
                    SgdRule { lr: 0.1, momentum: 0.9, weight_decay: 0.05 },
                )?;
                adam_step(
                    &b,
                    [&mean, &square],
                    gradients.get(&b).unwrap(),
                    AdamRule { lr: 0.001, weight_decay: 0.3, step: &inputs[0] },
                )?;
                Ok(loss)
            })?);
        }
        let losses = losses.into_iter().map(Download::wait).collect::<Result<Vec<_>, _>>()?;
        Ok(Tensor::from_iter([losses.concat(), values(&a)?, values(&b)?].concat(), &Device::Cpu)?)
    };
    for count in [7, 24] {
        assert_close(&train(&gpu(F32).device, count)?, &train(&Device::Cpu, count)?, 1e-5);
    }
    Ok(())
}

#[test]
fn the_cheapest_partners_are_those_of_a_full_sort() -> Result<()> {
    // Small whole numbers make every product exact, and many floors equal.
    let points = Rows::from_tensor(&(random("points", (301, 5)) * 2.0)?.round()?)?;
    let dot = |a: usize, b: usize| points.row(a).iter().zip(points.row(b)).map(|(a, b)| a * b).sum::<f32>();
    let terms = Vec::from_iter((0..299).map(|i| [dot(i, i) - 3.0, [1.0, 0.5, 0.25][i % 3]]));
    let engine = gpu(F16);
    let resident = Resident::new(&points, &engine.device)?.unwrap();
    for (k, least) in [(1, f32::NEG_INFINITY), (32, f32::NEG_INFINITY), (75, 4.0), (298, 4.0)] {
        let queries = [298, 0, 17];
        for (found, query) in resident.cheapest(&queries, &terms, least, k)?.chunks(k).zip(queries) {
            let floor =
                |i: usize| (terms[i][0] + terms[query][0] - 2.0 * dot(i, query)) / (terms[i][1] + terms[query][1]);
            let others = (0..299).filter(|&i| i != query);
            let mut all =
                Vec::from_iter(others.map(|i| (if floor(i) < least { f32::MAX } else { floor(i) }, i as u32)));
            all.sort_by(|a, b| a.partial_cmp(b).unwrap());
            assert_eq!(found, &all[..k]);
        }
    }
    assert_eq!(resident.products(&[300, 2], &points.select(&[7]))?, [dot(300, 7), dot(2, 7)]);
    Ok(())
}

#[test]
fn running_out_of_memory_says_what_to_lower() {
    let engine = gpu(F16);
    let error = Tensor::zeros(1 << 42, DType::U8, &engine.device).unwrap_err();
    assert!(Engine::advise(error.into()).to_string().contains("lower memory.gpu"));
}
