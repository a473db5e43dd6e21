//! A tiny random ViT, saved as Transformers would save it.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Device, Tensor};
use rand::{RngExt, SeedableRng};

pub const SIZE: usize = 32;
pub const PATCH: usize = 8;
pub const WIDTH: usize = 48;
pub const HEADS: usize = 3;
pub const DEPTH: usize = 3;

pub fn write(folder: &Path, layer_scale: bool) {
    let (mut rng, mut tensors) = (rand::rngs::ChaCha8Rng::seed_from_u64(0), HashMap::new());
    let mut add = |name: String, shape: &[usize], mean: f32, spread: f32| {
        let values =
            (0..shape.iter().product()).map(|_| mean + spread * rng.random_range(-1.0..1.0)).collect::<Vec<_>>();
        tensors.insert(name, Tensor::from_vec(values, shape, &Device::Cpu).unwrap());
    };
    add("vit.embeddings.cls_token".into(), &[1, 1, WIDTH], 0.0, 0.3);
    add("vit.embeddings.position_embeddings".into(), &[1, 1 + (SIZE / PATCH).pow(2), WIDTH], 0.0, 0.3);
    let mut layers = vec![
        ("vit.embeddings.patch_embeddings.projection".to_string(), vec![WIDTH, 3, PATCH, PATCH]),
        ("vit.layernorm".into(), vec![WIDTH]),
        ("classifier".into(), vec![2, WIDTH]),
    ];
    for block in (0..DEPTH).map(|i| format!("vit.encoder.layer.{i}")) {
        for name in ["attention.query", "attention.key", "attention.value", "output.dense"] {
            layers.push((format!("{block}.attention.{name}"), vec![WIDTH, WIDTH]));
        }
        layers.push((format!("{block}.intermediate.dense"), vec![2 * WIDTH, WIDTH]));
        layers.push((format!("{block}.output.dense"), vec![WIDTH, 2 * WIDTH]));
        layers.extend(["before", "after"].map(|place| (format!("{block}.layernorm_{place}"), vec![WIDTH])));
        for number in [1, 2].into_iter().filter(|_| layer_scale) {
            add(format!("{block}.layer_scale{number}.lambda1"), &[WIDTH], 1.0, 0.5);
        }
    }
    for (name, shape) in layers {
        let inputs: usize = shape[1..].iter().product();
        let (mean, spread) = if shape.len() == 1 { (1.0, 0.3) } else { (0.0, (3.0 / inputs as f32).sqrt()) };
        add(format!("{name}.weight"), &shape, mean, spread);
        add(format!("{name}.bias"), &shape[..1], 0.0, 0.1);
    }
    std::fs::create_dir_all(folder).unwrap();
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors")).unwrap();
    std::fs::write(
        folder.join("config.json"),
        format!(r#"{{"num_attention_heads": {HEADS}, "layer_norm_eps": 1e-6}}"#),
    )
    .unwrap();
}
