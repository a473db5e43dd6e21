//! Reading settings from a pipeline file and from `key=value` overrides.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use toml::Value;

use super::Settings;
use crate::config::{flatten, read_toml};
use crate::error::{Error, ErrorKind};
use crate::store::{SETTINGS, State};

impl Settings {
    /// The defaults, for the images or embeddings at `path`.
    pub fn for_source(path: impl AsRef<Path>) -> Self {
        let mut settings = Self::default();
        settings.source.path = path.as_ref().into();
        settings
    }

    /// Reads a pipeline file. The paths in it are relative to the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let read = || Self::from_table(&read_toml(path)?);
        let mut settings = read().with_context(|| format!("cannot read the pipeline {}", path.display()))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        for path in [&mut settings.source.path, &mut settings.source.labels] {
            if !path.as_os_str().is_empty() {
                *path = folder.join(&path);
            }
        }
        if settings.source.names_a_test() {
            settings.source.test = folder.join(&settings.source.test);
        }
        let backbone = folder.join(&settings.backbone.model);
        if backbone.is_dir() {
            settings.backbone.model = backbone.to_string_lossy().into();
        }
        Ok(settings)
    }

    /// What the run in `folder` was last asked for, or its `settings.toml` if that has been edited since. The paths
    /// follow a project that has moved.
    pub(crate) fn of_run(folder: &Path) -> Result<Self> {
        let state = State::read(folder)?;
        let mut settings = match state.asked.as_ref().filter(|_| !state.has_edited_settings(folder)) {
            Some(asked) => Self::from_table(&asked.parse()?)?,
            None => Self::from_file(folder.join(SETTINGS))?,
        };
        for path in [&mut settings.source.path, &mut settings.source.labels, &mut settings.source.test] {
            *path = state.follow(path, folder);
        }
        settings.backbone.model = state.follow(settings.backbone.model.as_ref(), folder).to_string_lossy().into();
        Ok(settings)
    }

    fn from_table(table: &toml::Table) -> Result<Self> {
        let mut settings = Self::default();
        flatten(table)?.into_iter().try_for_each(|(key, value)| settings.assign(&key, value)).map(|()| settings)
    }

    /// Applies one `key=value`. The value is TOML, and text needs no quotes.
    pub fn set(&mut self, assignment: &str) -> Result<(), Error> {
        let malformed = || anyhow!("`{assignment}` is not of the form key=value, as in --set finetune.epochs=40");
        let (key, text) = assignment.split_once('=').ok_or_else(|| ErrorKind::Settings.of(malformed()))?;
        let (key, text) = (key.trim(), text.trim());
        Ok(match text.parse::<Value>() {
            // A column may be called 2024: where the typed value does not fit, it may still be text.
            Ok(value) if !value.is_str() => {
                self.assign(key, value).or_else(|error| self.assign(key, text.into()).map_err(|_| error))
            }
            parsed => self.assign(key, parsed.unwrap_or_else(|_| text.into())),
        }?)
    }

    /// Every setting, as a pipeline file holds them.
    pub fn to_toml(&self) -> Result<String, Error> {
        Ok(toml::to_string(self).context("a path in the settings is not UTF-8")?)
    }

    fn assign(&mut self, key: &str, value: Value) -> Result<()> {
        let mut root = Value::try_from(&*self)?;
        match key.split('.').try_fold(&mut root, |table, part| table.get_mut(part)) {
            Some(slot) if !slot.is_table() => *slot = value.clone(),
            _ => Err(ErrorKind::Settings
                .of(anyhow!("there is no setting `{key}`; did you mean `{}`?", self.nearest_key(key)?)))?,
        }
        *self = root
            .try_into()
            .map_err(|error| ErrorKind::Settings.of(anyhow!("`{key}` cannot be {value}: {}", error.message())))?;
        Ok(())
    }

    fn nearest_key(&self, key: &str) -> Result<String> {
        // A key given without its section is matched on the last part alone.
        let distance = |known: &String| {
            let last = known.rsplit('.').next().unwrap_or(known);
            strsim::damerau_levenshtein(key, known).min(strsim::damerau_levenshtein(key, last))
        };
        flatten(self)?.into_keys().min_by_key(distance).context("there are no settings")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Auto, ByteSize, ClassList, DeviceChoice, LabelDepth};

    fn with(assignments: &[&str]) -> Result<Settings> {
        let mut settings = Settings::default();
        assignments.iter().try_for_each(|assignment| settings.set(assignment))?;
        Ok(settings)
    }

    #[test]
    fn values_are_typed_and_survive_a_file() {
        let settings = with(&[
            "classes = 12",
            "device=cuda:1",
            "finetune.lr=1",
            "source.label_depth=leaf",
            "source.columns.label=2024",
            "split.known=['a', 'b']",
            "cache.max_size=1.5GB",
        ])
        .unwrap();
        assert_eq!(settings.classes, Auto::Is(12));
        assert_eq!(settings.device, Auto::Is(DeviceChoice::Cuda(1)));
        assert_eq!(settings.finetune.schedule.lr, Auto::Is(1.0));
        assert_eq!(settings.source.label_depth, Auto::Is(LabelDepth::Leaf));
        assert_eq!(settings.source.columns.label, "2024");
        assert_eq!(settings.split.known, Auto::Is(ClassList::Names(vec!["a".into(), "b".into()])));
        assert_eq!(settings.cache.max_size, Auto::Is(ByteSize(1_500_000_000)));

        let file = tempfile::NamedTempFile::new().unwrap();
        // As Notepad saves it.
        std::fs::write(&file, format!("\u{feff}{}", settings.to_toml().unwrap().replace('\n', "\r\n"))).unwrap();
        assert_eq!(Settings::from_file(&file).unwrap(), settings);
    }

    #[test]
    fn any_override_is_refused_or_survives_a_file() {
        use rand::seq::IndexedRandom;
        let (rng, mut taken) = (&mut crate::kernels::seeded(0, "overrides"), 0);
        let keys: Vec<String> =
            flatten(&Settings::default()).unwrap().into_keys().chain(["cure".into(), "..".into()]).collect();
        let pieces = [
            "",
            "1",
            "0",
            "-",
            ".",
            "e9",
            "9999999999",
            "auto",
            "none",
            "true",
            "[",
            "]",
            "'",
            "\"",
            "{",
            "=",
            "é",
            "\n",
            " GB",
            "inf",
        ];
        for _ in 0..crate::kernels::testing::cases(1000) {
            let value: String = [0; 3].map(|_| *pieces.choose(rng).unwrap()).concat();
            let assignment = format!("{}={value}", keys.choose(rng).unwrap());
            if let Some(settings) = with(&[&assignment]).ok().filter(|settings| settings.check().is_ok()) {
                assert_eq!(toml::from_str::<Settings>(&settings.to_toml().unwrap()).unwrap(), settings, "{assignment}");
                taken += 1;
            }
        }
        assert!(taken > 50, "{taken}");
    }

    #[test]
    fn mistakes_are_named() {
        for (assignment, expected) in [
            ("finetune.epoch=3", "did you mean `finetune.epochs`"),
            ("epochs=3", "did you mean `finetune.epochs`"),
            ("classes=-1", "`classes` cannot be -1"),
            ("cluster.method=wart", "`ward`"),
            ("classes", "key=value"),
        ] {
            let message = with(&[assignment]).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
