//! Settling each `"auto"` from the machine and the size of the data.

use anyhow::{Result, bail, ensure};

use super::context::Selection;
use super::device::{Hardware, check_model, is_gpu_in_sight, main_workload};
use super::sample;
use crate::config::{
    AbsentRule, Auto, ByteSize, ClusterMethod, DeviceChoice, Method, Precision, Settings, Views, spelling,
};
use crate::kernels::{has_bf16_dot_product, has_int8_dot_product};
use crate::methods::{Facts, registered};
use crate::progress::Reporter;
use crate::store::{Cache, Digest, State};
use crate::vit::{Architecture, Checkpoint, is_verified_in_int8};

/// The share of the cache that one run's banks may take. The rest is for features, checkpoints and results.
const BANK_SHARE: f64 = 0.8;
/// The most images that a GPU trains on by default. Every C2P compares each pair of them.
const MOST_ON_GPU: usize = 50_000;

/// Settles what depends on the machine, as the folder's run did at its start. Returns it for the folder to keep.
fn settle_machine(
    settings: &mut Settings,
    model: Option<&Architecture>,
    cache: &Cache,
    state: &State,
    (hardware, reporter): (&Hardware, &dyn Reporter),
) -> Result<(Digest, Vec<String>)> {
    let asked =
        Digest::of_value(&(settings.device, &settings.backbone, settings.extract.precision, settings.cache.max_size));
    if let Some((_, earlier)) = state.chosen.as_ref().filter(|(before, _)| *before == asked) {
        let (device, bits) = (settings.device, settings.memory.bits);
        earlier.iter().try_for_each(|assignment| settings.set(assignment))?;
        settings.memory.bits = bits.given().map_or(settings.memory.bits, Auto::Is);
        if device == Auto::Auto && settings.device == Auto::Is(DeviceChoice::Cpu) && is_gpu_in_sight() {
            reporter.note("running on the CPU, as this folder's earlier run did; to use the GPU, set device=cuda");
        }
    }
    if settings.device == Auto::Auto {
        settings.device = Auto::Is(hardware.choose(settings, model, reporter));
    }
    check_model(settings.device.settled(), model)?;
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
    (hardware, reporter): (&Hardware, &dyn Reporter),
) -> Result<Option<(Digest, Vec<String>)>> {
    let (model, gave_bits) =
        (checkpoint.map(|checkpoint| &checkpoint.architecture), settings.memory.bits != Auto::Auto);
    let mut chosen = settle_machine(settings, model, cache, state, (hardware, reporter))?;
    if listed.names.is_empty() {
        // Every method learns what a class is from the labels.
        settings.finetune.method = Method::None;
    }
    let (on_cpu, method, all) =
        (settings.device.settled() == DeviceChoice::Cpu, registered(settings.finetune.method), listed.rows.len());
    let clustering = settings.cluster.method.settle(match method {
        Some(_) if settings.cluster.classes == Auto::Auto => ClusterMethod::Prototypes,
        _ if listed.names.is_empty() => ClusterMethod::C2p,
        _ => ClusterMethod::Guided,
    });
    // A plain clustering of the pretrained features stays the textbook algorithm.
    let is_plain = method.is_none() && clustering != ClusterMethod::Guided;
    settings.survey.absent.settle(if is_plain { AbsentRule::None } else { AbsentRule::Neighbours });
    let classes = [settings.classes, settings.cluster.classes]
        .iter()
        .filter_map(Auto::given)
        .fold(listed.names.len(), usize::max);
    let clustered = settings.cluster.rows.settle(sample::usual_size(classes));
    ensure!(clustered > classes, "cluster.rows is {clustered}, too few for {classes} classes; raise it");
    settings.check()?;

    let (mut room, mut enough) = (all, all);
    if let Some(Checkpoint { architecture, .. }) = checkpoint {
        let last = architecture.last_block();
        let first = settings.finetune.first_block.settle(if on_cpu { last } else { architecture.depth / 3 });
        ensure!(first <= last, "finetune.first_block is {first}, but the model's blocks are 0 to {last}");
        let views = settings.finetune.views.settle(Views::Stored(if on_cpu { 2 } else { 3 })).stored();
        let eight_bit = settings.extract.precision.settled() == Precision::Int8;
        if on_cpu {
            let each = views * architecture.token_format(eight_bit).bytes();
            room = (BANK_SHARE * settings.cache.max_size.settled().0 as f64) as usize / each;
        } else {
            enough = MOST_ON_GPU.max(40 * listed.names.len());
        }
    } else {
        // The row itself and its ten nearest neighbours.
        if settings.finetune.views.given().is_none_or(|views| views == Views::Fresh) {
            settings.finetune.views = Auto::Is(Views::Stored(11));
        }
        enough = 24_000.max(40 * listed.names.len());
    }
    let wanted = settings.finetune.images.settle(room.min(enough).min(all)).min(all);
    let Some(method) = method else { return Ok(Some(chosen)) };
    ensure!(
        wanted <= room && wanted >= settings.classes.given().unwrap_or(0).max(listed.names.len() + 1),
        "cannot train on {wanted} rows (finetune.images): it takes one for each class, and cache.max_size = {} has \
         room for {room}; raise those, move the cache with NEWKIND_CACHE, or set finetune.method=none",
        settings.cache.max_size.settled()
    );
    // Whoever names another method means to see that method's result.
    settings.finetune.trial.settle(settings.finetune.method == Method::Cure);
    let labelled = listed.labels.select(&training_rows(settings, listed)).labelled().count();
    let tunes_one_block =
        checkpoint.is_some_and(|model| settings.finetune.first_block.settled() == model.architecture.last_block());
    method
        .settle(settings, &Facts { rows: wanted, labelled, has_images: checkpoint.is_some(), tunes_one_block, on_cpu });
    if let Some(model) = model.filter(|_| !on_cpu && !gave_bits) {
        // A finished run can be looked at where its GPU is not.
        let fitting = || Some(hardware.open(settings).ok()?.1?.bits(&main_workload(settings, model, all)));
        let bits = settings.memory.bits.given().or_else(fitting).unwrap_or(16);
        chosen.1.push(format!("memory.bits={}", settings.memory.bits.settle(bits)));
    }
    Ok(Some(chosen))
}

/// The listed rows that are drawn to train, ascending. Once there are features, a few give way to rarer ones.
pub fn training_rows(settings: &Settings, listed: &Selection) -> Vec<usize> {
    let size = settings.finetune.images.settled().min(listed.rows.len());
    sample::sorted(&sample::drawn(&listed.labels, size, settings.seed)[..size])
}
