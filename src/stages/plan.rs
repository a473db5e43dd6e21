//! Settling each `"auto"` from the machine and the size of the data, and saying what was decided.

use anyhow::{Result, bail, ensure};
use rand::seq::SliceRandom;

use super::context::{Context, Selection};
use crate::config::{Auto, ByteSize, ClusterMethod, DeviceChoice, Method, Precision, Settings, spelling};
use crate::kernels::{has_bf16_dot_product, has_int8_dot_product, open_device, seeded};
use crate::methods::{Facts, registered};
use crate::store::{Cache, Digest, State};
use crate::vit::{Checkpoint, is_verified_in_int8};

/// The share of the cache that one run's banks may take. The rest is for features, checkpoints and results.
const BANK_SHARE: f64 = 0.8;

pub fn best_device() -> DeviceChoice {
    if open_device(DeviceChoice::Cuda(0)).is_ok() { DeviceChoice::Cuda(0) } else { DeviceChoice::Cpu }
}

/// Settles what depends on the machine, as the folder's run did at its start. Returns it for the folder to keep.
fn settle_machine(settings: &mut Settings, cache: &Cache, state: &State) -> Result<(Digest, Vec<String>)> {
    let asked =
        Digest::of_value(&(settings.device, &settings.backbone, settings.extract.precision, settings.cache.max_size));
    if let Some((_, earlier)) = state.chosen.as_ref().filter(|(before, _)| *before == asked) {
        earlier.iter().try_for_each(|assignment| settings.set(assignment))?;
    }
    if settings.device == Auto::Auto {
        settings.device = Auto::Is(best_device());
    }
    let (device, int8_will_do) =
        (settings.device.settled(), has_int8_dot_product() && is_verified_in_int8(&settings.backbone.model));
    let precision = settings.extract.precision.settle(match device {
        DeviceChoice::Cpu if int8_will_do => Precision::Int8,
        DeviceChoice::Cpu if has_bf16_dot_product() => Precision::Bf16,
        DeviceChoice::Cpu => Precision::F32,
        DeviceChoice::Cuda(_) => Precision::F16,
    });
    match (device, precision) {
        (DeviceChoice::Cpu, Precision::F16) => {
            bail!("extract.precision = \"f16\" needs a GPU; on a CPU leave it \"auto\"")
        }
        (DeviceChoice::Cuda(_), Precision::Int8) => {
            bail!("extract.precision = \"int8\" is for CPUs; on a GPU use \"f16\", \"bf16\" or \"f32\"")
        }
        _ => {}
    }
    let size = ByteSize(cache.limit(settings.cache.max_size)?);
    settings.cache.max_size = Auto::Is(size);
    let chosen = [
        ("device", spelling(&device)),
        ("extract.precision", spelling(&precision)),
        ("cache.max_size", spelling(&size)),
    ];
    Ok((asked, chosen.map(|(key, value)| format!("{key}={value}")).into()))
}

/// Settles everything but the class count.
pub fn settle(
    settings: &mut Settings,
    listed: &Selection,
    checkpoint: Option<&Checkpoint>,
    cache: &Cache,
    state: &State,
) -> Result<Option<(Digest, Vec<String>)>> {
    let chosen = settle_machine(settings, cache, state)?;
    if listed.names.is_empty() {
        // Every method learns what a class is from the labels.
        settings.finetune.method = Method::None;
    }
    let (on_cpu, method, all) =
        (settings.device.settled() == DeviceChoice::Cpu, registered(settings.finetune.method), listed.rows.len());
    settings.cluster.method.settle(if method.is_some() { ClusterMethod::Prototypes } else { ClusterMethod::C2p });
    settings.check()?;

    let mut room = all;
    if let Some(Checkpoint { architecture, .. }) = checkpoint {
        let last = architecture.last_block();
        let first = settings.finetune.first_block.settle(if on_cpu { last } else { architecture.depth / 3 });
        ensure!(first <= last, "finetune.first_block is {first}, but the model's blocks are 0 to {last}");
        let views = settings.finetune.views.settle(if on_cpu { 2 } else { 3 });
        let each = views * architecture.token_format(settings.extract.precision.settled()).bytes();
        room = (BANK_SHARE * settings.cache.max_size.settled().0 as f64) as usize / each;
    } else {
        // The row itself and its ten nearest neighbours.
        settings.finetune.views.settle(11);
    }
    let wanted = settings.finetune.images.settle(room.min(all)).min(all);
    let Some(method) = method else { return Ok(Some(chosen)) };
    ensure!(
        wanted <= room && wanted >= settings.classes.given().unwrap_or(0).max(listed.names.len() + 1),
        "cannot train on {wanted} rows (finetune.images): it takes one for each class, and cache.max_size = {} has \
         room for {room}; raise those, move the cache with NEWKIND_CACHE, or set finetune.method=none",
        settings.cache.max_size.settled()
    );
    let labelled = listed.labels.select(&training_rows(settings, listed)).labelled().count();
    let tunes_one_block =
        checkpoint.is_some_and(|model| settings.finetune.first_block.settled() == model.architecture.last_block());
    method.settle(settings, &Facts { rows: wanted, labelled, has_images: checkpoint.is_some(), tunes_one_block });
    Ok(Some(chosen))
}

/// Which of all the listed rows train, ascending: a seeded sample with a labelled row of each known class.
pub fn training_rows(settings: &Settings, listed: &Selection) -> Vec<usize> {
    let mut rows = listed.rows.clone();
    rows.shuffle(&mut seeded(settings.seed, "training rows"));
    let mut seen = vec![false; listed.names.len()];
    let is_first_of_class =
        |&row: &usize| listed.labels.of_row[row].is_some_and(|class| !std::mem::replace(&mut seen[class], true));
    let (firsts, others): (Vec<usize>, Vec<usize>) = rows.into_iter().partition(is_first_of_class);
    let mut rows: Vec<usize> = firsts.into_iter().chain(others).take(settings.finetune.images.settled()).collect();
    rows.sort_unstable();
    rows
}

/// The plan in a few lines.
pub fn describe(context: &Context) -> Vec<String> {
    let (settings, listed) = (&context.settings, context.listed());
    let (finetune, all, noun) = (&settings.finetune, listed.rows.len(), context.noun());
    let mut lines = vec![format!(
        "{all} {noun}, {} of them labelled with {} classes",
        listed.labels.labelled().count(),
        listed.names.len()
    )];
    if context.checkpoint.is_some() {
        lines.push(format!(
            "{} on {} in {}",
            settings.backbone.model,
            spelling(&settings.device),
            spelling(&settings.extract.precision)
        ));
    }
    if finetune.method == Method::None {
        lines.push(format!("no training{}", if listed.names.is_empty() { ", since nothing is labelled" } else { "" }));
        return lines;
    }
    let rows = finetune.images.settled().min(all);
    let which = if rows < all { format!("a sample of {rows}") } else { "all".into() };
    lines.push(format!("{} on {which} {noun}: {} epochs", spelling(&finetune.method), spelling(&finetune.epochs)));
    if let Some(checkpoint) = &context.checkpoint {
        let (views, format) =
            (finetune.views.settled(), checkpoint.architecture.token_format(settings.extract.precision.settled()));
        lines.push(format!(
            "blocks from {} train on {views} views: a bank of {} in {} bits, on disk in {}",
            finetune.first_block.settled(),
            ByteSize((rows * views * format.bytes()) as u64),
            if format.eight_bit { 8 } else { 16 },
            context.cache.root().display()
        ));
    }
    lines
}
