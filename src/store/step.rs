//! A cached step: what went into it, and the files that came out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use walkdir::WalkDir;

use super::cache::{FILES, RECORD};
use super::files::{empty_folder, settle, temporary_in};
use super::{Area, Cache, Digest, Entry, FORMAT, read_json, write_json};
use crate::config::spelling;
use crate::kernels::{Compiled, KernelCache};

/// Everything that a result depends on, by name. Its hash is the result's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ingredients {
    settings: BTreeMap<String, String>,
    inputs: BTreeMap<String, Digest>,
}

impl Ingredients {
    pub fn of(step: &str) -> Self {
        Self { settings: BTreeMap::new(), inputs: BTreeMap::new() }.value("step", step).value("format", FORMAT)
    }

    pub fn value(mut self, name: &str, value: impl Serialize) -> Self {
        self.settings.insert(name.into(), spelling(&value));
        self
    }

    /// Adds all that `inputs` serialises, by dotted name. A digest counts as an [`input`](Self::input).
    pub fn with(self, inputs: &impl Serialize) -> Self {
        self.with_leaves("", serde_json::to_value(inputs).expect("keys are made of plain data"))
    }

    fn with_leaves(self, name: &str, value: Value) -> Self {
        match (Digest::deserialize(&value), value) {
            (Ok(digest), _) => self.input(name, digest),
            (_, Value::Object(fields)) => fields.into_iter().fold(self, |ingredients, (field, value)| {
                ingredients.with_leaves(format!("{name}.{field}").trim_start_matches('.'), value)
            }),
            (_, Value::Null) => self,
            (_, value) => self.value(name, value),
        }
    }

    /// `name` should read well before "changed".
    pub fn input(mut self, name: &str, digest: Digest) -> Self {
        self.inputs.insert(name.into(), digest);
        self
    }

    /// Adds the hash that the build made of the code behind the step.
    pub fn code(self, hash: &str) -> Self {
        self.input("newkind's code", Digest::of(hash.as_bytes()))
    }

    pub fn digest(&self, name: &str) -> Option<Digest> {
        self.inputs.get(name).copied()
    }

    pub fn key(&self) -> Digest {
        Digest::of_value(self)
    }

    /// In words, what differs from `before`.
    pub fn changes_since(&self, before: &Self) -> Vec<String> {
        let settings = self.settings.iter().filter_map(|(name, now)| {
            let was = before.settings.get(name).filter(|was| *was != now)?;
            Some(format!("{name} changed from {was} to {now}"))
        });
        let inputs = self.inputs.iter().filter(|(name, now)| before.inputs.get(*name) != Some(now));
        settings.chain(inputs.map(|(name, _)| format!("{name} changed"))).collect()
    }
}

impl KernelCache for Cache {
    fn obtain(&self, recipe: &str, compile: &dyn Fn() -> Result<Compiled>) -> Result<Compiled> {
        Step::value(self, Ingredients::of("kernel").input("its recipe", Digest::of(recipe.as_bytes())), compile)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub ingredients: Ingredients,
    pub seconds: f64,
    pub bytes: u64,
    /// By relative path, with forward slashes.
    pub files: BTreeMap<String, Digest>,
}

/// A finished step, held in the cache.
pub struct Step {
    pub record: Record,
    /// False if it was found there.
    pub computed: bool,
    entry: Entry,
}

impl Step {
    /// What the cache says of this step, if it has it.
    pub fn cached(cache: &Cache, ingredients: &Ingredients) -> Option<Record> {
        read_json(&cache.path(Area::Steps, ingredients.key()).join(RECORD)).ok()
    }

    /// The step from the cache if it is there and whole, or else from `compute`, which fills the folder it is given.
    pub fn obtain(
        cache: &Cache,
        ingredients: Ingredients,
        force: bool,
        compute: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        let entry = cache.entry(Area::Steps, ingredients.key())?;
        let folder = entry.path.join(FILES);
        let is_whole = |record: &Record| {
            record.ingredients == ingredients
                && record
                    .files
                    .par_iter()
                    .all(|(name, digest)| Digest::of_file(&folder.join(name)).ok() == Some(*digest))
        };
        if let Some(record) = read_json(&entry.path.join(RECORD)).ok().filter(|record| !force && is_whole(record)) {
            return Ok(Self { record, computed: false, entry });
        }

        let started = Instant::now();
        if entry.path.join(RECORD).exists() {
            fs::remove_file(entry.path.join(RECORD))?;
        }
        empty_folder(&folder)?;
        compute(&folder)?;
        let usual = temporary_in(&entry.path)?.as_file().metadata()?.permissions();
        let seal = |file: &walkdir::DirEntry| {
            let (synced, digest) = rayon::join(|| settle(file.path(), usual.clone()), || Digest::of_file(file.path()));
            synced?;
            let name = file.path().strip_prefix(&folder)?.to_string_lossy().replace('\\', "/");
            Ok(((name, digest?), file.metadata()?.len()))
        };
        let found = WalkDir::new(&folder).into_iter().collect::<Result<Vec<_>, _>>()?;
        let sealed =
            found.par_iter().filter(|file| file.file_type().is_file()).map(seal).collect::<Result<Vec<_>>>()?;
        let (bytes, files) = (sealed.iter().map(|file| file.1).sum(), sealed.into_iter().map(|file| file.0).collect());
        let record = Record { ingredients, seconds: started.elapsed().as_secs_f64(), bytes, files };
        write_json(&entry.path.join(RECORD), &record)?;
        Ok(Self { record, computed: true, entry })
    }

    /// A small value from the cache, or else from `compute`.
    pub fn value<T: Serialize + DeserializeOwned>(
        cache: &Cache,
        ingredients: Ingredients,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        const FILE: &str = "value.json";
        read_json(
            &Self::obtain(cache, ingredients, false, |folder| write_json(&folder.join(FILE), &compute()?))?.file(FILE),
        )
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.entry.path.join(FILES).join(name)
    }
}
