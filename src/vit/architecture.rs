//! A model's shape, from its `config.json` and the shapes of its tensors.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::config::{Fit, Patches};
use crate::kernels::TokenFormat;

/// The papers' view. A model trained on smaller images keeps its own size.
const IMAGE_SIZE: usize = 224;

#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub width: usize,
    /// An attention pool counts as the last block.
    pub depth: usize,
    /// Without a CLS token, the feature is from an attention pool, as in SigLIP.
    pub has_cls: bool,
    pub heads: usize,
    pub patch: usize,
    pub image_size: usize,
    pub epsilon: f64,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

impl Architecture {
    /// The side of the squares of patches that SEPNet averages.
    pub fn pool(&self) -> usize {
        self.grid().min(4)
    }

    /// The side of the squares that are stored, if any are.
    pub fn pool_for(&self, patches: Patches) -> Option<usize> {
        (patches != Patches::None).then(|| if patches == Patches::Full { 1 } else { self.pool() })
    }

    /// How many of those an image has.
    pub fn squares(&self, patches: Patches) -> usize {
        self.pool_for(patches).map_or(0, |pool| (self.grid() / pool).pow(2))
    }

    /// `config` is timm's or Transformers', `kernel` the shape of the patch embedding, and `positions` the number of
    /// stored positions.
    pub(super) fn read(
        config: &Value,
        kernel: &[usize],
        positions: usize,
        depth: usize,
        has_cls: bool,
    ) -> Result<Self> {
        let &[width, 3, patch, _] = kernel else { anyhow::bail!("its patch embedding has the shape {kernel:?}") };
        let own = [config.get("vision_config"), Some(config)];
        let first = |pointers: &[&str]| {
            pointers.iter().find_map(|pointer| own.iter().flatten().find_map(|config| config.pointer(pointer)))
        };
        let colours = |pointers: &[&str], usual| first(pointers).map_or(Ok(usual), serde::Deserialize::deserialize);
        // Transformers' `vit` is trained with ImageNet's statistics or with halves, and its config does not say which.
        let is_stated = first(&["/image_mean"]).and(first(&["/image_std"])).is_some();
        ensure!(
            is_stated || !has_cls || first(&["/model_type"]).is_none_or(|kind| kind == "dinov2"),
            "it does not say how its pixels were normalised; put it in a folder with a preprocessor_config.json that \
             gives image_mean and image_std"
        );
        let activation = first(&["/hidden_act"]).and_then(Value::as_str).unwrap_or("gelu");
        // The tanh form is within 5e-4 of the exact one, which stands in for it.
        ensure!(["gelu", "gelu_pytorch_tanh"].contains(&activation), "its activation is {activation}, not gelu");
        let heads = match first(&["/num_attention_heads", "/model_args/num_heads"]) {
            Some(heads) => heads.as_u64().context("its number of heads is not a number")? as usize,
            // timm's config names no heads. Up to ViT-L each is 64 wide; the larger models have 16.
            None => (width / 64).min(16),
        };
        ensure!(heads > 0 && width % heads == 0, "its width {width} does not divide among {heads} heads");
        let grid = positions.isqrt();
        let is_square = grid > 0 && grid * grid + usize::from(has_cls) == positions;
        ensure!(is_square, "its {positions} positions are not a square grid, with a CLS if it has one");
        ensure!(depth > 0 && (1..=IMAGE_SIZE).contains(&patch), "it has {depth} blocks and patches of {patch} pixels");
        let [mean, deviation] = if has_cls { [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]] } else { [[0.5; 3]; 2] };
        Ok(Self {
            width,
            depth,
            has_cls,
            heads,
            patch,
            image_size: grid.min(IMAGE_SIZE / patch) * patch,
            epsilon: first(&["/layer_norm_eps"]).and_then(Value::as_f64).unwrap_or(1e-6),
            mean: colours(&["/image_mean", "/pretrained_cfg/mean"], mean)?,
            deviation: colours(&["/image_std", "/pretrained_cfg/std"], deviation)?,
        })
    }

    /// A `config.json` that [`Architecture::read`] takes.
    pub fn to_config(&self) -> Value {
        json!({
            "hidden_size": self.width,
            "num_hidden_layers": self.depth,
            "num_attention_heads": self.heads,
            "patch_size": self.patch,
            "image_size": self.image_size,
            "layer_norm_eps": self.epsilon,
            "image_mean": self.mean,
            "image_std": self.deviation,
        })
    }

    /// How it was shown images in training.
    pub fn usual_fit(&self) -> Fit {
        if self.has_cls { Fit::Crop } else { Fit::Stretch }
    }

    pub fn last_block(&self) -> usize {
        self.depth - 1
    }

    /// Patches along one side.
    pub fn grid(&self) -> usize {
        self.image_size / self.patch
    }

    /// Whether the GPU's kernels, which load eight values at a time and hold a head in registers, can take it.
    pub fn suits_a_gpu(&self) -> bool {
        let head = self.width / self.heads;
        head.is_multiple_of(8) && head <= 128
    }

    pub fn token_format(&self, eight_bit: bool) -> TokenFormat {
        TokenFormat {
            tokens: usize::from(self.has_cls) + self.grid().pow(2),
            width: self.width,
            eight_bit,
            epsilon: self.epsilon,
        }
    }
}
