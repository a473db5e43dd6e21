//! Finding the model that `backbone.model` names, and downloading it where needed.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

use super::Checkpoint;
use super::checkpoint::{CONFIG, PREPROCESSOR, SUPPORTED, WEIGHTS, architecture};
use super::download::Snapshot;
use crate::error::ErrorKind;
use crate::progress::{Reporter, go_on};
use crate::store::{Cache, Digest, read_json};

/// As the safetensors format has it.
const LONGEST_HEADER: u64 = 100_000_000;

struct Pinned {
    name: &'static str,
    id: &'static str,
    revision: &'static str,
    sha256: &'static str,
}

const PINNED: [Pinned; 4] = [
    Pinned {
        name: "dino-vitb16",
        id: "timm/vit_base_patch16_224.dino",
        revision: "4735e392aa9f07d74d9aa296f7be800da73699df",
        sha256: "93181583427d6de3e18ab0e6ee4df35736cfc51a3c1bf9ae0e9b53b1316598dc",
    },
    Pinned {
        name: "dinov2-base",
        id: "facebook/dinov2-base",
        revision: "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256: "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    },
    Pinned {
        name: "dinov2-small",
        id: "facebook/dinov2-small",
        revision: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    },
    Pinned {
        name: "siglip2-base",
        id: "google/siglip2-base-patch16-224",
        revision: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        sha256: "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    },
];

fn pinned(model: &str) -> Option<&'static Pinned> {
    PINNED.iter().find(|pinned| model == pinned.name || model == pinned.id)
}

/// Each built-in model has been seen to keep a mean cosine of 0.995 to f32, and its accuracy, on real photos.
pub fn is_verified_in_int8(model: &str) -> bool {
    pinned(model).is_some()
}

impl Checkpoint {
    /// Whether `model` is a folder on this machine, and not a name on the hub.
    pub fn is_local(model: &str) -> bool {
        pinned(model).is_none() && Path::new(model).is_dir()
    }

    /// Opens a built-in name, a local folder or a hub id. The network is used only for what is not on disk.
    pub fn find(model: &str, cache: &Cache, reporter: &dyn Reporter) -> Result<Self> {
        if Self::is_local(model) {
            return Self::in_folder(Path::new(model), cache);
        }
        let pin = pinned(model);
        let id = pin.map_or(model, |pin| pin.id);
        ensure!(
            id.split('/').count() == 2 && id.starts_with(char::is_alphanumeric),
            "backbone.model is `{model}`, which is not a folder, a hub id (owner/name) or one of {}",
            PINNED.map(|pinned| pinned.name).join(", ")
        );
        let download = || -> Result<PathBuf> {
            let snapshot = Snapshot::find(id, pin.map(|pin| pin.revision), CONFIG, reporter)?;
            let is_json = |bytes: &[u8]| Ok(serde_json::from_slice::<Map<String, Value>>(bytes).is_ok());
            let config = snapshot.get(CONFIG, &is_json)?.with_context(|| format!("it has no {CONFIG}"))?;
            let folder = config.parent().unwrap_or(&config);
            let stated: Value = read_json(&config).with_context(|| format!("delete {}", folder.display()))?;
            if pin.is_none() && stated.get("model_type").is_some() {
                // Transformers keeps the pixel statistics in a file of their own, which a model may lack.
                snapshot.get(PREPROCESSOR, &is_json)?;
            }
            // A model that cannot be used is refused by its header.
            let is_usable = |head: &[u8]| match shapes_in(head)? {
                Some(shapes) => architecture(folder, &shapes).context(SUPPORTED).map(|_| true),
                None => Ok(false),
            };
            snapshot.get(WEIGHTS, &is_usable)?.with_context(|| format!("it has no {WEIGHTS}"))
        };
        let weights = download();
        go_on(reporter)?;
        let advice = format!(
            "cannot download {id} from the Hugging Face hub; check the name, the connection and HF_HUB_OFFLINE, or set \
             backbone.model to a folder that holds its {WEIGHTS} and {CONFIG}"
        );
        let weights = weights.map_err(|error| ErrorKind::Download.of(error.context(advice)))?;
        let digest = sha256(&weights, cache)?;
        if let Some(pin) = pin.filter(|pin| digest.to_string() != pin.sha256) {
            let file = weights.canonicalize()?;
            bail!("the weights of {} fail their checksum; delete {} to download them again", pin.name, file.display());
        }
        Self::open(weights.parent().context("the weights are in no folder")?, digest)
    }

    fn in_folder(folder: &Path, cache: &Cache) -> Result<Self> {
        let weights = folder.join(WEIGHTS);
        ensure!(weights.is_file(), "{} holds no {WEIGHTS}; a model's folder needs that and {CONFIG}", folder.display());
        Self::open(folder, sha256(&weights, cache)?)
    }
}

/// The tensors' shapes in a safetensors file that starts with `head`. None until that holds the whole header.
fn shapes_in(head: &[u8]) -> Result<Option<HashMap<String, Vec<usize>>>> {
    let Some((length, rest)) = head.split_first_chunk() else { return Ok(None) };
    let length = u64::from_le_bytes(*length);
    ensure!(
        length <= LONGEST_HEADER,
        "what came as its {WEIGHTS} is no such file; a proxy may have answered in the hub's place"
    );
    let Some(header) = rest.get(..length as usize) else { return Ok(None) };
    let header: safetensors::tensor::Metadata = serde_json::from_slice(header)?;
    Ok(Some(header.tensors().into_iter().map(|(name, tensor)| (name, tensor.shape.clone())).collect()))
}

fn sha256(path: &Path, cache: &Cache) -> Result<Digest> {
    let memo = cache.memo(path);
    let digests = memo.digests(path, || {
        // SAFETY: nothing writes to a weights file while a run reads it.
        let bytes = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        Ok(vec![Digest(Sha256::digest(&bytes[..]).into())])
    })?;
    memo.save();
    Ok(digests[0])
}
