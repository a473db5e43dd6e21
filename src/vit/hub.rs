//! Finding the model that `backbone.model` names, and downloading it where needed.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest as _, Sha256};

use super::Checkpoint;
use super::checkpoint::{CONFIG, PREPROCESSOR, WEIGHTS};
use super::download::Snapshot;
use crate::error::ErrorKind;
use crate::progress::{Reporter, go_on};
use crate::store::{Cache, Digest, read_json};

struct Pinned {
    name: &'static str,
    id: &'static str,
    revision: &'static str,
    sha256: &'static str,
    /// Whether int8 has been seen to keep a mean cosine of 0.997 to f32, and the accuracy, on real photos.
    int8: bool,
}

const PINNED: [Pinned; 3] = [
    Pinned {
        name: "dino-vitb16",
        id: "timm/vit_base_patch16_224.dino",
        revision: "4735e392aa9f07d74d9aa296f7be800da73699df",
        sha256: "93181583427d6de3e18ab0e6ee4df35736cfc51a3c1bf9ae0e9b53b1316598dc",
        int8: true,
    },
    Pinned {
        name: "dinov2-base",
        id: "facebook/dinov2-base",
        revision: "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256: "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        int8: true,
    },
    Pinned {
        name: "dinov2-small",
        id: "facebook/dinov2-small",
        revision: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        int8: false,
    },
];

fn pinned(model: &str) -> Option<&'static Pinned> {
    PINNED.iter().find(|pinned| model == pinned.name || model == pinned.id)
}

pub fn is_verified_in_int8(model: &str) -> bool {
    pinned(model).is_some_and(|pinned| pinned.int8)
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
            let get = |file| snapshot.get(file)?.with_context(|| format!("it has no {file}"));
            let config: serde_json::Value = read_json(&get(CONFIG)?)?;
            if pin.is_none() && config.get("model_type").is_some() {
                // Transformers keeps the pixel statistics in a file of their own, which a model may lack.
                snapshot.get(PREPROCESSOR)?;
            }
            get(WEIGHTS)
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
