//! `source.test`: a second source whose labels are only a truth.

use anyhow::{Context, Result, ensure};
use arrow_array::Array;

use super::benchmarks::{Benchmark, Part};
use super::{Dataset, Truth};
use crate::config::{Settings, Source};
use crate::progress::Reporter;
use crate::store::Cache;

impl Dataset {
    /// The test source, if `source` has one, with no labels. It makes the path of that absolute.
    pub fn open_test(source: &mut Source, cache: &Cache, reporter: &dyn Reporter) -> Result<Option<(Self, Truth)>> {
        if source.test.as_os_str().is_empty() {
            return Ok(None);
        }
        let mut settings =
            Settings { source: Source { labels: Default::default(), ..source.clone() }, ..Settings::default() };
        let test = &mut settings.source;
        if source.names_a_test() {
            (test.path, test.prefix) = (source.test.clone(), String::new());
        } else if source.prefix.starts_with("train") {
            test.prefix = "test".into();
        } else if Benchmark::at(&source.path).is_none() {
            let beside = ["test", "val"].map(|name| source.path.with_file_name(name));
            test.path =
                beside.into_iter().find(|path| source.path.ends_with("train") && path.exists()).with_context(|| {
                    format!("{} came with no test split; set source.test to a path, or to \"\"", source.path.display())
                })?;
        }
        let (mut dataset, truth) =
            Self::open_part(&mut settings, Part::Test, cache, reporter).context("cannot use source.test")?;
        if source.names_a_test() {
            source.test = settings.source.path;
        }
        let labels: Vec<_> = dataset.labels.iter_mut().map(Option::take).collect();
        let truth = truth.unwrap_or_else(|| Truth(labels.into()));
        ensure!(
            truth.0.null_count() < truth.0.len(),
            "source.test has no labels to score against; to sort unlabelled images use `newkind predict`"
        );
        Ok(Some((dataset, truth)))
    }
}
