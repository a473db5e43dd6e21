//! A transformer block, whole or for the CLS row alone.

use candle_core::{Result, Tensor};

use super::Vit;
use crate::config::Precision;
use crate::kernels::{
    LayerNorm, Linear, TokenBatch, attend, attention, join_heads, plus, scale_rows, select_rows, spread_heads,
    times_row, training_precision,
};

pub struct Block {
    norm: LayerNorm,
    qkv: Linear,
    /// None in an attention pool, where `qkv` gives only the values, and each token goes through as if it were alone.
    heads: Option<usize>,
    pub precision: Precision,
    rest: AfterAttention,
}

impl Block {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.rest.forward(x, &self.attend(x)?, self.precision)
    }

    /// The output for only the `tokens` named.
    pub fn forward_some(&self, x: &Tensor, tokens: &Tensor) -> Result<Tensor> {
        let own = select_rows(x, tokens)?;
        let residual = if self.heads.is_some() { own } else { own.zeros_like()? };
        self.rest.forward(&residual, &select_rows(&self.attend(x)?, tokens)?, self.precision)
    }

    fn attend(&self, x: &Tensor) -> Result<Tensor> {
        let qkv = self.qkv.forward(&self.norm.forward_for(x, self.precision)?)?;
        self.heads.map_or(Ok(qkv.clone()), |heads| attention(&qkv, heads, self.precision))
    }

    pub fn frozen(self, precision: Precision) -> Result<Self> {
        let AfterAttention { projection, norm, up, down } = self.rest;
        let (projection, up, down) = (projection.frozen(precision)?, up.frozen(precision)?, down.frozen(precision)?);
        Ok(Self {
            qkv: self.qkv.frozen(precision)?,
            rest: AfterAttention { projection, norm, up, down },
            precision,
            ..self
        })
    }
}

/// The output projection and the MLP, which treat each row by itself.
struct AfterAttention {
    projection: Linear,
    norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl AfterAttention {
    fn forward(&self, x: &Tensor, attended: &Tensor, precision: Precision) -> Result<Tensor> {
        let x = self.projection.forward_add(attended, x)?;
        self.down.forward_add(&self.up.forward_gelu(&self.norm.forward_for(&x, precision)?)?, &x)
    }
}

/// One block's tensors. Layers are built from them at each use, so that they follow training.
pub struct BlockWeights<'a> {
    pub vit: &'a Vit,
    pub index: usize,
}

impl BlockWeights<'_> {
    fn norm(&self, name: &str) -> Result<LayerNorm> {
        self.vit.norm(&format!("blocks.{}.{name}", self.index))
    }

    fn weight_and_bias(&self, name: &str) -> Result<(Tensor, Tensor)> {
        let get = |part| self.vit.tensor(&format!("blocks.{}.{name}.{part}", self.index));
        Ok((get("weight")?, get("bias")?))
    }

    fn linear(&self, name: &str) -> Result<Linear> {
        self.weight_and_bias(name).map(|(weight, bias)| Linear::new(weight, bias))
    }

    /// A layer with the LayerScale after it, if the model has one, folded in.
    fn scaled_linear(&self, name: &str, scale: &str) -> Result<Linear> {
        let Some(scale) = self.vit.tensors.get(&format!("blocks.{}.{scale}.gamma", self.index)) else {
            return self.linear(name);
        };
        let (weight, bias) = self.weight_and_bias(name)?;
        Ok(Linear::new(scale_rows(&weight, scale)?, (bias * scale)?))
    }

    fn after_attention(&self) -> Result<AfterAttention> {
        Ok(AfterAttention {
            projection: self.scaled_linear("attn.proj", "ls1")?,
            norm: self.norm("norm2")?,
            up: self.linear("mlp.fc1")?,
            down: self.scaled_linear("mlp.fc2", "ls2")?,
        })
    }

    fn is_pool(&self) -> bool {
        !self.vit.architecture.has_cls && self.index == self.vit.architecture.last_block()
    }

    pub fn full(&self) -> Result<Block> {
        let names = if self.is_pool() { &["attn.v"][..] } else { &["attn.q", "attn.k", "attn.v"] };
        let parts = names.iter().map(|name| self.weight_and_bias(name));
        let (weights, biases): (Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
        let qkv = Linear::new(Tensor::cat(&weights, 0)?, Tensor::cat(&biases, 0)?);
        Ok(Block {
            norm: self.norm("norm1")?,
            qkv,
            heads: (!self.is_pool()).then_some(self.vit.architecture.heads),
            precision: training_precision(&self.vit.device),
            rest: self.after_attention()?,
        })
    }

    /// Exactly the CLS row of the full block, without forming any key or value. An attention pool asks with its probe
    /// in that row's place, and has no residual.
    ///
    /// With `x_j` the standardised tokens, `g` and `b` LayerNorm's gain and shift, and `q` a head's query:
    /// `score_j = (q Wk g) . x_j / sqrt(d)`, and `out = Wv g sum_j softmax(score)_j x_j + Wv b + bv`.
    pub fn cls_row(&self, tokens: &TokenBatch) -> Result<Tensor> {
        let (cls, norm, heads) = (tokens.cls()?, self.norm("norm1")?, self.vit.architecture.heads);
        let ((keys, _), (values, value_bias)) = (self.weight_and_bias("attn.k")?, self.weight_and_bias("attn.v")?);
        let (asking, cls) = match self.is_pool() {
            true => (plus(&cls.zeros_like()?, &self.vit.tensor("probe")?.flatten_all()?)?, cls.zeros_like()?),
            false => (norm.forward(&cls)?, cls),
        };
        let query = self.linear("attn.q")?.forward(&asking)?;
        let reach = spread_heads(&query, &times_row(&keys, &norm.gain)?, heads)?; // (heads, images, width)
        let attended = join_heads(&attend(&reach, tokens)?, &times_row(&values, &norm.gain)?)?;
        let offset = Linear::new(values, value_bias).forward(&norm.shift)?;
        self.after_attention()?.forward(&cls, &plus(&attended, &offset)?, Precision::F32)
    }
}
