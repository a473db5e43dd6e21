//! Telling what kind of source a path is, and opening it with its labels.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::Array;

use super::benchmarks::{Benchmark, Part, known_by_name};
use super::{Dataset, Truth, folder, label_file, labels, split, table};
use crate::config::{Protocol, Source, Split};
use crate::progress::Reporter;
use crate::store::{Cache, tables};

impl Dataset {
    /// Lists and hashes `source.path`, and applies the labels file and the split. It makes the source's paths absolute.
    pub fn open(
        source: &mut Source,
        split: &Split,
        cache: &Cache,
        reporter: &dyn Reporter,
    ) -> Result<(Self, Option<Truth>)> {
        Self::open_part(source, split, Part::Train, cache, reporter)
    }

    fn open_part(
        source: &mut Source,
        split: &Split,
        part: Part,
        cache: &Cache,
        reporter: &dyn Reporter,
    ) -> Result<(Self, Option<Truth>)> {
        ensure!(
            !source.path.as_os_str().is_empty(),
            "there is no source; pass --data PATH, or set source.path in the pipeline"
        );
        source.path = source.path.canonicalize().with_context(|| {
            format!("cannot open the source {}; give a folder of images or a table", source.path.display())
        })?;
        if !source.labels.as_os_str().is_empty() {
            source.labels = source
                .labels
                .canonicalize()
                .with_context(|| format!("cannot open the labels file {}", source.labels.display()))?;
        }
        let (benchmark, mut published) = (Benchmark::at(&source.path), None);
        let listing = if benchmark.is_some() { folder::Listing::default() } else { folder::list(&source.path)? };
        let metadata = label_file::find(
            source,
            listing.others.iter().chain(&listing.tables).filter(|_| !listing.images.is_empty()),
        )?;
        let (mut dataset, mut truth) = if let Some(benchmark) = benchmark {
            reporter.note(&format!(
                "reading the {} images of {}",
                if part == Part::Train { "training" } else { "test" },
                benchmark.name
            ));
            let (dataset, known) = benchmark.open(&source.path, part, cache)?;
            published = Some(known);
            (dataset, None)
        } else if listing.images.is_empty() && listing.raw.is_empty() && source.path.is_file() {
            let hint = "a source is a folder of images, or a table such as Parquet, Arrow, NumPy or CSV";
            table::open(source, vec![source.path.clone()], cache, reporter).context(hint)?
        } else if listing.images.is_empty() && !listing.tables.is_empty() {
            table::open(source, table::choose_files(source, listing.tables)?, cache, reporter)?
        } else {
            (folder::open(source, listing, metadata.as_deref(), cache, reporter)?, None)
        };
        ensure!(!dataset.labels.is_empty(), "{} has no rows", source.path.display());
        dataset.check_ids()?;
        let named = Some(&source.labels).filter(|path| !path.as_os_str().is_empty());
        if let (Some(path), Some(_)) = (metadata.as_ref().filter(|path| Some(*path) != named), named) {
            // It matters only to rows that the named file leaves out, and may be what that one is there to replace.
            let _ = label_file::apply(&mut dataset, path, source, &crate::progress::Silent);
        }
        if let Some(path) = named.or(metadata.as_ref()) {
            let own = label_file::apply(&mut dataset, path, source, reporter);
            truth = own.with_context(|| format!("cannot take labels from {}", path.display()))?.or(truth);
        }
        labels::warn_of_lookalikes(&dataset.labels, reporter);
        if split.protocol != Protocol::None {
            truth = Some(Truth(dataset.labels.iter().map(Option::as_deref).collect()));
            let published = published.or_else(|| known_by_name(&dataset.labels));
            split::hide_labels(&mut dataset.labels, split, published)?;
        }
        Ok((dataset, truth))
    }

    fn check_ids(&self) -> Result<()> {
        let (ids, mut seen) = (tables::as_text(&self.ids)?, HashMap::new());
        for (row, id) in ids.iter().enumerate() {
            let id = id.with_context(|| {
                format!("row {row} has no id; fill it in, or name another column in source.columns.id")
            })?;
            if let Some(first) = seen.insert(id, row) {
                bail!(
                    "rows {first} and {row} both have the id {id:?}; make ids unique, or name another column \
                     in source.columns.id"
                );
            }
        }
        Ok(())
    }

    /// The test source, if `source` has one, with no labels. It makes the path of that absolute.
    pub fn open_test(source: &mut Source, cache: &Cache, reporter: &dyn Reporter) -> Result<Option<(Self, Truth)>> {
        if source.test.as_os_str().is_empty() {
            return Ok(None);
        }
        let mut test = Source { labels: Default::default(), ..source.clone() };
        if source.names_a_test() {
            (test.path, test.prefix) = (source.test.clone(), String::new());
        } else if source.prefix.starts_with("train") {
            test.prefix = "test".into();
        } else if Benchmark::at(&source.path).is_none() {
            let beside = ["test", "val", "valid", "validation", "dev"].map(|name| source.path.with_file_name(name));
            test.path =
                beside.into_iter().find(|path| source.path.ends_with("train") && path.exists()).with_context(|| {
                    format!("{} came with no test split; set source.test to a path, or to \"\"", source.path.display())
                })?;
        }
        let (mut dataset, truth) = Self::open_part(&mut test, &Split::default(), Part::Test, cache, reporter)
            .context("cannot use source.test")?;
        if source.names_a_test() {
            source.test = test.path;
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
