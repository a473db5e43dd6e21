use anyhow::Result;
use candle_core::{DType, Device, IndexOp, Var};
use candle_transformers::models::{siglip, vit as stock};
use rand::Rng;

use super::*;
use crate::kernels::testing::{assert_close, random, variable};
use crate::kernels::{Picture, seeded};

#[path = "../../tests/cli/tiny_model.rs"]
mod tiny_model;
use tiny_model::{DEPTH, HEADS, PATCH, SIZE, WIDTH};

fn load(folder: &std::path::Path) -> Result<Vit> {
    load_on(folder, &Device::Cpu)
}

fn load_on(folder: &std::path::Path, device: &Device) -> Result<Vit> {
    Checkpoint::open(folder, crate::store::Digest::of(&[]))?.load(device)
}

pub fn tiny(layer_scale: bool) -> Vit {
    tiny_on(layer_scale, &Device::Cpu)
}

pub fn tiny_on(layer_scale: bool, device: &Device) -> Vit {
    let folder = tempfile::tempdir().unwrap();
    tiny_model::write(folder.path(), layer_scale);
    load_on(folder.path(), device).unwrap()
}

/// The shape of ViT-B/16.
pub fn base() -> Architecture {
    let (mean, deviation) = ([0.0; 3], [1.0; 3]);
    Architecture {
        width: 768,
        depth: 12,
        has_cls: true,
        heads: 12,
        patch: 16,
        image_size: 224,
        epsilon: 1e-6,
        mean,
        deviation,
    }
}

pub fn noise_images(count: usize) -> Vec<Picture> {
    let mut pixels = vec![0; count * SIZE * SIZE * 3];
    seeded(0, "pixels").fill_bytes(&mut pixels);
    pixels.chunks(SIZE * SIZE * 3).map(|pixels| Picture::rendered(pixels.to_vec(), SIZE)).collect()
}

fn tokens(vit: &Vit, depth: usize, precision: Precision, images: &[Picture]) -> Result<Gathered> {
    Ok(Gathered::new(&vit.prefix(depth, precision)?.forward(images)?, &vit.device)?)
}

#[test]
fn features_equal_the_stock_vits() -> Result<()> {
    let folder = tempfile::tempdir()?;
    tiny_model::write(folder.path(), false);
    let (vit, images) = (load(folder.path())?, noise_images(3));

    let tensors = candle_core::safetensors::load(folder.path().join("model.safetensors"), &Device::Cpu)?;
    let weights = candle_nn::VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu).pp("vit");
    let config = stock::Config {
        hidden_size: WIDTH,
        num_hidden_layers: DEPTH,
        num_attention_heads: HEADS,
        intermediate_size: 2 * WIDTH,
        layer_norm_eps: 1e-6,
        image_size: SIZE,
        patch_size: PATCH,
        ..stock::Config::vit_base_patch16_224()
    };
    let colours = |values: [f32; 3]| Tensor::new(&values, &Device::Cpu);
    let pixels = images.iter().flat_map(|image| image.pixels.clone()).collect();
    let pixels = (Tensor::from_vec(pixels, (3, SIZE, SIZE, 3), &Device::Cpu)?.to_dtype(DType::F32)? / 255.0)?;
    let pixels =
        pixels.broadcast_sub(&colours([0.485, 0.456, 0.406])?)?.broadcast_div(&colours([0.229, 0.224, 0.225])?)?;
    let embeddings = stock::Embeddings::new(&config, false, weights.pp("embeddings"))?;
    let x = embeddings.forward(&pixels.permute((0, 3, 1, 2))?.contiguous()?, None, false)?;
    let x = x.apply(&stock::Encoder::new(&config, weights.pp("encoder"))?)?;
    let expected = x.apply(&candle_nn::layer_norm(WIDTH, 1e-6, weights.pp("layernorm"))?)?;

    // The bank's 16 bits are the only rounding.
    for depth in 0..DEPTH {
        let tokens = tokens(&vit, depth, Precision::F32, &images)?;
        assert_close(&vit.features(&tokens, depth)?, &unit(&expected.i((.., 0))?)?, 5e-4);
    }
    let rounded = tokens(&vit, DEPTH - 1, Precision::Int8, &images)?;
    let tokens = tokens(&vit, DEPTH - 1, Precision::F32, &images)?;
    let patches = expected.i((.., 1..))?;
    assert_close(&vit.patch_head(1, Some(Precision::F32))?.forward(&tokens)?, &unit(&patches)?, 5e-4);
    for pool in [2, 3] {
        let pooled =
            patches.transpose(1, 2)?.reshape((3, WIDTH, 4, 4))?.avg_pool2d(pool)?.flatten_from(2)?.transpose(1, 2)?;
        assert_close(&vit.patch_head(pool, Some(Precision::F32))?.forward(&tokens)?, &unit(&pooled)?, 5e-4);
    }
    assert_close(&vit.features(&rounded, DEPTH - 1)?, &unit(&expected.i((.., 0))?)?, 0.04);
    Ok(())
}

#[test]
fn features_equal_the_stock_siglips_and_stay_so_when_saved() -> Result<()> {
    let (folder, saved, images) = (tempfile::tempdir()?, tempfile::tempdir()?, noise_images(3));
    tiny_model::write_siglip(folder.path());
    let tensors = candle_core::safetensors::load(folder.path().join("model.safetensors"), &Device::Cpu)?;
    let weights = candle_nn::VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu).pp("vision_model");
    let config = siglip::VisionConfig {
        hidden_size: WIDTH,
        num_hidden_layers: DEPTH - 1,
        num_attention_heads: HEADS,
        intermediate_size: 2 * WIDTH,
        image_size: SIZE,
        patch_size: PATCH,
        ..siglip::Config::base_patch16_224().vision_config
    };
    let pixels = images.iter().flat_map(|image| &image.pixels).map(|&level| f32::from(level) / 127.5 - 1.0).collect();
    let pixels = Tensor::from_vec(pixels, (3, SIZE, SIZE, 3), &Device::Cpu)?.permute((0, 3, 1, 2))?.contiguous()?;
    let expected = unit(&pixels.apply(&siglip::VisionModel::new(&config, true, weights)?)?)?;

    load(folder.path())?.save(saved.path())?;
    for (vit, depth) in [(load(folder.path())?, 0), (load(folder.path())?, DEPTH - 1), (load(saved.path())?, 1)] {
        assert_close(&vit.features(&tokens(&vit, depth, Precision::F32, &images)?, depth)?, &expected, 1e-3);
    }

    // A patch's feature is that of an image that has nothing else.
    let (vit, token) = (load(folder.path())?, random("token", (1, 1, WIDTH)).repeat((1, 16, 1))?);
    let tokens = Gathered::new(&vit.architecture.token_format(false).store(&token)?, &Device::Cpu)?;
    assert_close(&vit.patch_head(4, None)?.forward(&tokens)?.squeeze(1)?, &vit.features(&tokens, DEPTH - 1)?, 1e-3);
    Ok(())
}

#[test]
fn the_cls_row_equals_the_full_blocks_forward_and_backward() -> Result<()> {
    for layer_scale in [false, true] {
        let (vit, x) = (tiny(layer_scale), variable("x", (4, 17, WIDTH)));
        let variables: Vec<_> =
            vit.tunable(DEPTH - 1).map(|(name, t)| (name.clone(), Var::from_tensor(t).unwrap())).collect();
        assert_eq!(variables.len(), if layer_scale { 17 } else { 15 });
        let vit = vit.with(variables.iter().map(|(name, variable)| (name.clone(), variable.as_tensor().clone())));
        let short = vit.block(DEPTH - 1).cls_row(&TokenBatch::Live(&x, 1e-6))?;
        let full = vit.block(DEPTH - 1).full()?.forward(&x)?.i((.., 0))?;
        assert_close(&short, &full, 1e-6);

        let gradients = |y: Tensor| (y * random("probe", (4, WIDTH)))?.sum_all()?.backward();
        let (short, full) = (gradients(short)?, gradients(full)?);
        for variable in variables.iter().map(|(_, variable)| variable).chain([&x]) {
            assert_close(short.get(variable).unwrap(), full.get(variable).unwrap(), 1e-5);
        }
    }
    Ok(())
}

#[test]
fn an_image_does_not_depend_on_its_batch_mates() -> Result<()> {
    let (vit, images) = (tiny(true), noise_images(5));
    for precision in [Precision::F32, Precision::Int8] {
        let prefix = vit.prefix(DEPTH - 1, precision)?;
        let (together, alone) = (prefix.forward(&images)?, prefix.forward(&images[3..4])?);
        assert_eq!(together[3].bytes()?, alone[0].bytes()?);
        let (together, alone) = (Gathered::new(&together, &Device::Cpu)?, Gathered::new(&alone, &Device::Cpu)?);
        assert_close(&vit.features(&together, DEPTH - 1)?.i(3..4)?, &vit.features(&alone, DEPTH - 1)?, 0.0);
    }
    Ok(())
}

#[test]
fn a_saved_model_loads_the_same_and_a_strange_one_is_refused() -> Result<()> {
    let (vit, folder) = (tiny(true), tempfile::tempdir()?);
    vit.save(folder.path())?;
    let again = load(folder.path())?;
    assert_eq!((&again.architecture, again.tensors.len()), (&vit.architecture, vit.tensors.len()));
    vit.tensors.iter().for_each(|(name, tensor)| assert_close(&again.tensors[name], tensor, 0.0));

    vit.with([("reg_token".into(), random("registers", (1, 4, WIDTH)))]).save(folder.path())?;
    assert!(format!("{:#}", load(folder.path()).err().unwrap()).contains("reg_token"));
    Ok(())
}

#[test]
fn positions_resize_as_in_pytorch() -> Result<()> {
    let stored = Tensor::arange(-1f32, 9.0, &Device::Cpu)?.sqr()?.reshape((1, 10, 1))?;
    // F.interpolate((torch.arange(9.) ** 2).view(1, 1, 3, 3), 2, mode="bicubic")
    let expected = Tensor::new(&[1f32, 1.43076, 6.52237, 32.3974, 53.1808], &Device::Cpu)?.reshape((1, 5, 1))?;
    assert_close(&positions::resize(&stored, 2)?, &expected, 1e-5);
    Ok(())
}

#[cfg(feature = "cuda")]
#[test]
fn on_cuda_features_and_patches_are_the_cpus_whatever_the_batch() -> Result<()> {
    let (images, last) = (noise_images(5), DEPTH - 1);
    let outputs = |vit: &Vit, precision, images: &[Picture]| -> Result<Tensor> {
        let tokens = tokens(vit, last, precision, images)?;
        let patches = vit.patch_head(2, Some(precision))?.forward(&tokens)?;
        Ok(Tensor::cat(&[vit.features(&tokens, last)?.unsqueeze(1)?, patches], 1)?)
    };
    let expected = outputs(&tiny(true), Precision::F32, &images)?;
    for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::F16, 4e-3), (Precision::Bf16, 2e-2)] {
        let engine = crate::kernels::testing::gpu(precision);
        let vit = tiny_on(true, &engine.device);
        let together = outputs(&vit, precision, &images)?;
        assert_close(&together, &expected, tolerance);
        let exactly = if precision == Precision::F32 { 1e-4 } else { 0.0 };
        assert_close(&outputs(&vit, precision, &images[3..4])?, &together.i(3..4)?, exactly);
    }
    Ok(())
}
