//! A model on disk: `model.safetensors` under timm's or Transformers' names, and `config.json`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;
use serde_json::Value;

use super::{Architecture, Vit, block_of, positions};
use crate::kernels::{constant, values};
use crate::store::{Cache, Digest, read_json};

pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const CONFIG: &str = "config.json";
pub(super) const PREPROCESSOR: &str = "preprocessor_config.json";
pub(super) const SUPPORTED: &str = "backbone.model takes a plain ViT, DINO, DINOv2 or SigLIP";

/// Transformers' names and ours, replaced in this order.
const RENAMES: &[(&str, &str)] = &[
    ("vision_model.head.probe", "probe"),
    ("vision_model.head.attention.in_proj_", "pool.attn.qkv."),
    ("vision_model.head.attention.out_proj", "pool.attn.proj"),
    ("vision_model.head.layernorm", "pool.norm2"),
    ("vision_model.head.", "pool."),
    ("vision_model.post_layernorm", "pool.norm1"),
    ("vision_model.embeddings.patch_embedding", "patch_embed.proj"),
    ("vision_model.embeddings.position_embedding.weight", "pos_embed"),
    ("vision_model.encoder.layers.", "blocks."),
    ("self_attn.out_proj", "attn.proj"),
    ("self_attn.q_proj", "attn.q"),
    ("self_attn.k_proj", "attn.k"),
    ("self_attn.v_proj", "attn.v"),
    ("layer_norm", "norm"),
    ("vit.", ""),
    ("dinov2.", ""),
    ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("embeddings.", ""),
    ("encoder.layer.", "blocks."),
    ("attention.attention.query", "attn.q"),
    ("attention.attention.key", "attn.k"),
    ("attention.attention.value", "attn.v"),
    ("attention.output.dense", "attn.proj"),
    ("intermediate.dense", "mlp.fc1"),
    ("output.dense", "mlp.fc2"),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
    ("layernorm", "norm"),
    ("layer_scale1", "ls1"),
    ("layer_scale2", "ls2"),
    ("lambda1", "gamma"),
    ("classifier", "head"),
];
/// Tensors that play no part in a feature.
const UNUSED: [&str; 5] = ["head.", "pooler.", "mask_token", "text_model.", "logit_"];

#[derive(serde::Serialize)]
pub struct Checkpoint {
    #[serde(skip)]
    pub architecture: Architecture,
    /// Of the weights and the architecture.
    #[serde(rename = "backbone.model")]
    digest: Digest,
    #[serde(skip)]
    folder: PathBuf,
}

/// For each of our tensors, which of some `stored` names is its own.
fn our_names(stored: impl Iterator<Item = String>) -> BTreeMap<String, String> {
    let ours = |name: &str| RENAMES.iter().fold(name.to_string(), |name, (theirs, ours)| name.replace(theirs, ours));
    let mut names = Vec::from_iter(stored.map(|name| (ours(&name), name)));
    names.retain(|(name, _)| !UNUSED.iter().any(|unused| name.starts_with(unused)));
    // An attention pool has the parts of a block, and becomes the last one.
    let last =
        format!("blocks.{}.", names.iter().filter_map(|(name, _)| block_of(name)).collect::<BTreeSet<_>>().len());
    let placed = |name: String| name.strip_prefix("pool.").map_or(name.clone(), |part| format!("{last}{part}"));
    names.into_iter().map(|(name, stored)| (placed(name), stored)).collect()
}

/// The file, and what it calls each of our tensors.
fn open_weights(folder: &Path) -> Result<(MmapedSafetensors, BTreeMap<String, String>)> {
    // SAFETY: nothing writes to a weights file while a run reads it.
    let file = unsafe { MmapedSafetensors::new(folder.join(WEIGHTS)) }?;
    let names = our_names(file.tensors().into_iter().map(|(name, _)| name));
    Ok((file, names))
}

/// The model that the JSON files in `folder` describe, if its tensors have these `shapes`.
pub(super) fn architecture(folder: &Path, shapes: &HashMap<String, Vec<usize>>) -> Result<Architecture> {
    let mut config: serde_json::Map<String, Value> = read_json(&folder.join(CONFIG))?;
    if folder.join(PREPROCESSOR).exists() {
        config.extend(read_json::<serde_json::Map<String, Value>>(&folder.join(PREPROCESSOR))?);
    }
    let names = our_names(shapes.keys().cloned());
    let depth = names.keys().filter_map(|name| block_of(name)).collect::<BTreeSet<_>>().len();
    check_names(&names, depth)?;
    let [kernel, positions] = ["patch_embed.proj.weight", "pos_embed"].map(|name| &shapes[&names[name]]);
    let (&[count, _] | &[1, count, _]) = &positions[..] else { bail!("its positions have the shape {positions:?}") };
    Architecture::read(&config.into(), kernel, count, depth, names.contains_key("cls_token"))
}

/// Refuses a model with parts that this ViT would silently leave out, or without parts that it needs.
fn check_names(names: &BTreeMap<String, String>, depth: usize) -> Result<()> {
    let layers = (0..depth).flat_map(|i| {
        let is_joined = names.contains_key(&format!("blocks.{i}.attn.qkv.weight"));
        let qkv: &[&str] = if is_joined { &["attn.qkv"] } else { &["attn.q", "attn.k", "attn.v"] };
        let in_block = ["norm1", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"].iter().chain(qkv);
        in_block.map(move |layer| format!("blocks.{i}.{layer}"))
    });
    let is_pooled = names.contains_key("probe");
    let layers = layers.chain(["patch_embed.proj".into()]).chain((!is_pooled).then(|| "norm".into()));
    let mut needed: BTreeSet<String> =
        layers.flat_map(|layer| [format!("{layer}.weight"), format!("{layer}.bias")]).collect();
    needed.extend([if is_pooled { "probe" } else { "cls_token" }.into(), "pos_embed".into()]);
    if let Some(missing) = needed.iter().find(|name| !names.contains_key(*name)) {
        bail!("it has no tensor `{missing}`");
    }
    let is_layer_scale = |name: &str| name.ends_with(".ls1.gamma") || name.ends_with(".ls2.gamma");
    match names.iter().find(|(name, _)| !needed.contains(*name) && !is_layer_scale(name)) {
        Some((_, extra)) => bail!("its tensor `{extra}` is no part of a plain ViT"),
        None => Ok(()),
    }
}

impl Checkpoint {
    /// Reads the headers only. `weights` is the digest of the weights file.
    pub(super) fn open(folder: &Path, weights: Digest) -> Result<Self> {
        let read = || -> Result<Architecture> {
            let (file, _) = open_weights(folder)?;
            architecture(
                folder,
                &file.tensors().into_iter().map(|(name, tensor)| (name, tensor.shape().into())).collect(),
            )
        };
        let architecture =
            read().with_context(|| format!("cannot use the model in {}; {SUPPORTED}", folder.display()))?;
        let digest = Digest::of_value(&(weights, architecture.to_config()));
        Ok(Self { architecture, digest, folder: folder.into() })
    }

    /// What [`Vit::save`] wrote.
    pub fn saved(folder: &Path, cache: &Cache) -> Result<Self> {
        Self::open(folder, cache.digest(&folder.join(WEIGHTS))?)
    }

    pub fn load(&self, device: &Device) -> Result<Vit> {
        let (file, names) = open_weights(&self.folder)?;
        let load = |(name, stored): (String, String)| -> Result<Vec<(String, Tensor)>> {
            let tensor = file.load(&stored, &Device::Cpu)?.to_dtype(DType::F32)?;
            let parts = if name.contains(".qkv.") {
                ["q", "k", "v"].into_iter().map(|part| name.replace("qkv", part)).zip(tensor.chunk(3, 0)?).collect()
            } else if name == "pos_embed" {
                let tensor = tensor.reshape((1, (), self.architecture.width))?;
                vec![(name, positions::resize(&tensor, self.architecture.grid())?)]
            } else {
                vec![(name, tensor)]
            };
            // A part of a tensor would take all of it along to a GPU.
            let moved = |part: Tensor| match device.is_cpu() {
                true => Ok(part),
                false => constant(values(&part)?, part.shape(), device),
            };
            parts.into_iter().map(|(name, part)| Ok((name, moved(part)?))).collect()
        };
        let tensors = names.into_par_iter().map(load).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        Ok(Vit { architecture: self.architecture.clone(), device: device.clone(), tensors })
    }
}

impl Vit {
    /// Writes the model under timm's names, as a folder that `backbone.model` takes.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let mut tensors: HashMap<String, Tensor> = self.tensors.clone().into_iter().collect();
        for (i, kind) in (0..self.architecture.depth).flat_map(|i| [(i, "weight"), (i, "bias")]) {
            let name = |part: &str| format!("blocks.{i}.attn.{part}.{kind}");
            let parts: Vec<Tensor> =
                ["q", "k", "v"].into_iter().filter_map(|part| tensors.remove(&name(part))).collect();
            tensors.insert(name("qkv"), Tensor::cat(&parts, 0)?);
        }
        candle_core::safetensors::save(&tensors, folder.join(WEIGHTS))?;
        Ok(fs::write(folder.join(CONFIG), serde_json::to_string_pretty(&self.architecture.to_config())?)?)
    }
}
