//! A fitted model, and its file.
//!
//! The file is safetensors: the prototypes, the two metrics if there are any, and the rest as JSON in a tensor of
//! bytes. Its metadata holds the version of the format, and a digest of it all follows.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};

use super::Embeddings;
use crate::cluster::{Metric, Rows};
use crate::discover::{Assignment, Categories, Category, Classifier, Found, Points};
use crate::error::Error;
use crate::plan::Settings;
use crate::store::{FORMAT, sealed, unsealed, write_atomically};
use crate::survey::{Count, Trial};

const FORMAT_KEY: &str = "newkind model";

/// The categories that [`Discovery::fit`](super::Discovery::fit) found, and how to put later rows in them.
#[derive(Clone)]
pub struct Model {
    classifier: Classifier,
    fitted: Fitted,
}

#[derive(Clone, Serialize, Deserialize)]
struct Fitted {
    assignments: Vec<Assignment>,
    /// Not typed, so that a later version with other settings can read them.
    settings: serde_json::Value,
    estimate: Option<Count>,
    trial: Option<Trial>,
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Model").field(&self.found()).finish()
    }
}

impl Model {
    pub(super) fn new(
        classifier: Classifier,
        assignments: Vec<Assignment>,
        settings: &Settings,
        estimate: Option<Count>,
        trial: Option<Trial>,
    ) -> Result<Self> {
        Ok(Self {
            classifier,
            fitted: Fitted { assignments, settings: serde_json::to_value(settings)?, estimate, trial },
        })
    }

    /// The known classes in sorted order, and then the new categories from the largest.
    pub fn categories(&self) -> &[Category] {
        &self.classifier.categories.categories
    }

    /// One for each row that was fitted. A labelled row keeps its class.
    pub fn assignments(&self) -> &[Assignment] {
        &self.fitted.assignments
    }

    /// The counts, the estimated accuracy and the trial's verdict.
    pub fn found(&self) -> Found {
        self.classifier.categories.found(self.fitted.trial)
    }

    /// The class count, if it was estimated.
    pub fn estimate(&self) -> Option<Count> {
        self.fitted.estimate
    }

    /// The settings that it was fitted with, by section and key, with each `"auto"` that was read settled.
    pub fn settings(&self) -> &serde_json::Value {
        &self.fitted.settings
    }

    /// How many values an embedding must have.
    pub fn width(&self) -> usize {
        self.classifier.width()
    }

    /// The nearest category of each row, absent classes included.
    pub fn predict(&self, embeddings: &Embeddings) -> Result<Vec<Assignment>, Error> {
        let (mut found, rows) = (Vec::new(), Vec::from_iter(0..embeddings.rows.len()));
        embeddings.rows.scan(&rows, &mut |_, points| self.classifier.assign(points).map(|rows| found.extend(rows)))?;
        Ok(found)
    }

    /// Writes one file. It replaces an earlier model, and nothing else.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        if path.symlink_metadata().is_ok() && Self::load(path).is_err() {
            let taken = std::io::Error::from(std::io::ErrorKind::AlreadyExists);
            Err(taken).with_context(|| format!("{} is not a saved model; choose another name", path.display()))?;
        }
        Ok(write_atomically(path, &self.to_bytes()?)?)
    }

    /// Reads what [`Model::save`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let read = || -> Result<Self> {
            ensure!(!path.is_dir(), "it is a folder; to use the model of a run, give `predict` the run's folder");
            Ok(Self::from_bytes(&fs::read(path)?)?)
        };
        Ok(read().with_context(|| format!("cannot load the model {}", path.display()))?)
    }

    /// What [`Model::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let encode = || -> Result<Vec<u8>> {
            let (Classifier { adapter, metric, prototypes, categories }, cpu) = (&self.classifier, &Device::Cpu);
            let rest = Tensor::new(serde_json::to_vec(&(categories, &self.fitted))?, cpu)?;
            let mut tensors =
                BTreeMap::from([("prototypes".to_string(), prototypes.rows.to_tensor(cpu)?), ("json".into(), rest)]);
            for (name, Metric { mean, map }) in [("adapter", adapter), ("metric", metric)]
                .into_iter()
                .filter_map(|(name, found)| Some((name, found.as_ref()?)))
            {
                tensors.extend([
                    (format!("{name}.mean"), Tensor::new(&mean[..], cpu)?),
                    (format!("{name}.map"), map.to_tensor(cpu)?),
                ]);
            }
            Ok(sealed(safetensors::serialize(
                &tensors,
                Some(HashMap::from([(FORMAT_KEY.into(), FORMAT.to_string())])),
            )?))
        };
        Ok(encode()?)
    }

    /// Takes back what [`Model::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let decode = || -> Result<Self> {
            let bytes = unsealed(bytes).context("it is not a newkind model, or is damaged")?;
            let (_, header) = SafeTensors::read_metadata(bytes)?;
            let format = header.metadata().as_ref().and_then(|metadata| metadata.get(FORMAT_KEY)?.parse().ok());
            ensure!(FORMAT >= format.context("it is not a newkind model")?, "a newer newkind wrote it; upgrade");
            let tensors = candle_core::safetensors::load_buffer(bytes, &Device::Cpu)?;
            let tensor = |name: &str| tensors.get(name).with_context(|| format!("it has no {name}"));
            let metric = |name: &str| {
                let read = |map| {
                    Ok(Metric { mean: tensor(&format!("{name}.mean"))?.to_vec1()?, map: Rows::from_tensor(map)? })
                };
                Option::<Result<_>>::transpose(tensors.get(&format!("{name}.map")).map(read))
            };
            let (categories, fitted): (Categories, _) = serde_json::from_slice(&tensor("json")?.to_vec1()?)?;
            let (adapter, metric, prototypes) =
                (metric("adapter")?, metric("metric")?, Rows::from_tensor(tensor("prototypes")?)?);
            Ok(Self { classifier: Classifier::new(adapter, metric, prototypes, categories), fitted })
        };
        Ok(decode()?)
    }
}
