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

/// A tensor's name and shape, and the mean and spread of its values.
type Drawn = (String, Vec<usize>, f32, f32);

pub fn write(folder: &Path, layer_scale: bool) {
    let mut others: Vec<Drawn> = vec![
        ("vit.embeddings.cls_token".into(), vec![1, 1, WIDTH], 0.0, 0.3),
        ("vit.embeddings.position_embeddings".into(), vec![1, 1 + (SIZE / PATCH).pow(2), WIDTH], 0.0, 0.3),
    ];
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
            others.push((format!("{block}.layer_scale{number}.lambda1"), vec![WIDTH], 1.0, 0.5));
        }
    }
    save(folder, others, layers, format!(r#"{{"num_attention_heads": {HEADS}, "layer_norm_eps": 1e-6}}"#));
}

/// The same as a SigLIP, whose attention pool counts as a block.
pub fn write_siglip(folder: &Path) {
    let own = |name: &str| format!("vision_model.{name}");
    let others = vec![
        (own("head.probe"), vec![1, 1, WIDTH], 0.0, 1.0),
        (own("head.attention.in_proj_weight"), vec![3 * WIDTH, WIDTH], 0.0, 0.25),
        (own("head.attention.in_proj_bias"), vec![3 * WIDTH], 0.0, 0.1),
        (own("embeddings.position_embedding.weight"), vec![(SIZE / PATCH).pow(2), WIDTH], 0.0, 0.3),
        ("text_model.head.bias".into(), vec![WIDTH], 0.0, 0.1),
    ];
    let mut layers = vec![
        (own("embeddings.patch_embedding"), vec![WIDTH, 3, PATCH, PATCH]),
        (own("post_layernorm"), vec![WIDTH]),
        (own("head.layernorm"), vec![WIDTH]),
        (own("head.attention.out_proj"), vec![WIDTH, WIDTH]),
    ];
    let blocks = Vec::from_iter((0..DEPTH - 1).map(|i| own(&format!("encoder.layers.{i}"))));
    for block in &blocks {
        layers.extend(["q", "k", "v", "out"].map(|name| (format!("{block}.self_attn.{name}_proj"), vec![WIDTH; 2])));
        layers.extend([1, 2].map(|number| (format!("{block}.layer_norm{number}"), vec![WIDTH])));
    }
    for block in blocks.into_iter().chain([own("head")]) {
        layers.push((format!("{block}.mlp.fc1"), vec![2 * WIDTH, WIDTH]));
        layers.push((format!("{block}.mlp.fc2"), vec![WIDTH, 2 * WIDTH]));
    }
    let config = format!(r#"{{"model_type": "siglip", "vision_config": {{"num_attention_heads": {HEADS}}}}}"#);
    save(folder, others, layers, config);
}

/// Each of `layers` gets a weight of its shape, and a bias.
fn save(folder: &Path, mut drawn: Vec<Drawn>, layers: Vec<(String, Vec<usize>)>, config: String) {
    for (name, shape) in layers {
        let (outputs, inputs) = (shape[0], shape[1..].iter().product::<usize>());
        let (mean, spread) = if shape.len() == 1 { (1.0, 0.3) } else { (0.0, (3.0 / inputs as f32).sqrt()) };
        drawn.extend([
            (format!("{name}.weight"), shape, mean, spread),
            (format!("{name}.bias"), vec![outputs], 0.0, 0.1),
        ]);
    }
    let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(0);
    let draw = |(name, shape, mean, spread): Drawn| {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| mean + spread * rng.random_range(-1.0..1.0)));
        (name, Tensor::from_vec(values, shape, &Device::Cpu).unwrap())
    };
    std::fs::create_dir_all(folder).unwrap();
    let tensors: HashMap<_, _> = drawn.into_iter().map(draw).collect();
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors")).unwrap();
    std::fs::write(folder.join("config.json"), config).unwrap();
}
