//! Opening a run: its source, its model, its device and its plan.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};

use super::Run;
use super::evaluate::Answers;
use super::source::{Content, Selection, Source};
use crate::config::{Auto, ByteSize, DeviceChoice, spelling};
use crate::dataset::{Dataset, Kind};
use crate::error::Error;
use crate::methods::Unfrozen;
use crate::plan::{Settings, Shape};
use crate::progress::Reporter;
use crate::store::{Cache, Digest, State};
use crate::tokens::{Pretrained, Tools, is_gpu_in_sight};
use crate::vit::Checkpoint;

/// Gives what depends on the machine the values that the folder's run took at its start, if it was asked the same.
/// Returns the digest of what is asked.
fn recall(settings: &mut Settings, state: &State, reporter: &dyn Reporter) -> Result<Digest> {
    let (device, bits) = (settings.device, settings.memory.bits);
    let asked = Digest::of_value(&(device, &settings.backbone, settings.extract.precision, settings.cache.max_size));
    if let Some((_, earlier)) = state.chosen.as_ref().filter(|(before, _)| *before == asked) {
        earlier.iter().try_for_each(|assignment| settings.set(assignment))?;
        settings.memory.bits = bits.given().map_or(settings.memory.bits, Auto::Is);
        if device == Auto::Auto && settings.device == Auto::Is(DeviceChoice::Cpu) && is_gpu_in_sight() {
            reporter.note("running on the CPU, as this folder's earlier run did; to use the GPU, set device=cuda");
        }
    }
    Ok(asked)
}

impl Run {
    /// Lists the source, finds the model and settles each `"auto"`. Whatever can be refused without long work is
    /// refused here, and nothing is written to `out`.
    pub fn open(
        settings: Settings,
        out: impl Into<PathBuf>,
        cache: Cache,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Self, Error> {
        Ok(open(settings, out.into(), cache, reporter)?)
    }
}

fn open(mut settings: Settings, out: PathBuf, cache: Cache, reporter: Arc<dyn Reporter>) -> Result<Run> {
    settings.check()?;
    if Checkpoint::is_local(&settings.backbone.model) {
        settings.backbone.model = std::fs::canonicalize(&settings.backbone.model)?.to_string_lossy().into();
    }
    let (state, gave_device, gave_bits) =
        (State::read(&out)?, settings.device != Auto::Auto, settings.memory.bits != Auto::Auto);
    let as_given = settings.clone();
    let asked = recall(&mut settings, &state, &*reporter)?;
    // A device that cannot be used is refused before a long listing.
    let early = (gave_device && state.stages.is_empty()).then(|| settings.machine(None, Some(&cache), &*reporter));
    early.iter().try_for_each(|machine| machine.device().map(drop))?;

    let (dataset, truth) = Dataset::open(&mut settings.source, &settings.split, &cache, &*reporter)?;
    let Selection { labels, guesses, .. } = Selection::new(&dataset, dataset.all_rows());
    // One image can be extracted, though no more.
    if labels.of_row != [None] {
        settings.check_labels(&labels, "")?;
    }
    let checkpoint = (dataset.kind == Kind::Images)
        .then(|| Checkpoint::find(&settings.backbone.model, &cache, &*reporter))
        .transpose()?;
    let model = checkpoint.as_ref().map(|checkpoint| &checkpoint.architecture);
    let machine = early.unwrap_or_else(|| settings.machine(model, Some(&cache), &*reporter));
    model.map_or(Ok(()), |model| machine.check(model))?;
    let precision = settings.precision(&machine)?;
    let cache_size = settings.cache.max_size.settle(ByteSize(cache.limit(settings.cache.max_size)?));
    let shape = model.map_or(Shape::Embeddings, |model| Shape::Images { model, precision, cache_size });
    let plan = settings.resolve(&labels, &guesses, shape, machine.on_cpu())?;

    let bits = model.zip(plan.training.as_ref()).filter(|_| !machine.on_cpu()).map(|(model, training)| {
        let work = training.workload(model, precision, Unfrozen::LastBlock, plan.drawn.len(), training.shared.views);
        // A finished run can be looked at where its GPU is not.
        let fitting = || Some(machine.budget().ok()??.bits(&work));
        settings.memory.bits.settle(settings.memory.bits.given().or_else(fitting).unwrap_or(16))
    });
    let [device, precision_name, size] = [spelling(&machine.choice), spelling(&precision), spelling(&cache_size)];
    let mut chosen = vec![
        format!("device={device}"),
        format!("extract.precision={precision_name}"),
        format!("cache.max_size={size}"),
    ];
    chosen.extend(bits.filter(|_| !gave_bits).map(|bits| format!("memory.bits={bits}")));

    let test = Dataset::open_test(&mut settings.source, &cache, &*reporter)?;
    let noun = dataset.kind.noun();
    ensure!(
        test.as_ref().is_none_or(|test| test.0.kind == dataset.kind),
        "the source holds {noun}, and source.test must too"
    );
    let pretrained = |checkpoint: Checkpoint| {
        let fit = settings.extract.fit.settle(checkpoint.architecture.usual_fit());
        Content::Images(Pretrained::new(checkpoint, fit, precision, &machine).into())
    };
    let content = checkpoint.map_or(Content::Embeddings, pretrained);
    let source = Source::new(dataset, content, &settings.split, &machine)?;
    let (tools, answers) = (Tools { machine, cache, cache_size, reporter }, Answers::new(truth, test));
    let (chosen, asked) = ((asked, chosen), Settings { source: settings.source.clone(), ..as_given }.to_toml()?);
    Ok(Run { settings, asked, plan, bits, source, answers, out, chosen, survey: OnceLock::new(), tools })
}
