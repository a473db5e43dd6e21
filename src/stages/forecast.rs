//! What a run is about to do and roughly what it will take, said before it starts.

use anyhow::{Result, ensure};

use super::context::Context;
use super::device::main_workload;
use super::sample::trial_size;
use crate::config::{Auto, ByteSize, Method, Patches, Precision, Views, spelling};
use crate::kernels::{Shelf, host_memory};
use crate::tokens::{Budget, Placement};
use crate::vit::Architecture;

/// Measured on one AVX-512 core: seconds for one value of an embedding to pass through all stages, to be surveyed and
/// clustered, and for one value of a view's tokens to pass through a training step.
const SECONDS_PER_VALUE: f64 = 1e-7;
const SECONDS_PER_CLUSTERED_VALUE: f64 = 1.5e-6;
const SECONDS_PER_TRAINED_VALUE: f64 = 4e-9;

struct Cost {
    /// On one core. A GPU's rates are not known.
    seconds: f64,
    memory: usize,
    /// Of the results, which are in the cache and in the output folder.
    results: usize,
    bank: usize,
}

fn cost(context: &Context) -> Cost {
    let (settings, all) = (&context.settings, context.dataset.labels.len());
    let (trains, width) = (settings.finetune.method != Method::None, context.width());
    let trained = if trains { settings.finetune.images.settled().min(all) } else { 0 };
    let worked_on = trained.max(settings.cluster.rows.settled().min(all));
    let mut cost = Cost {
        seconds: (all * width) as f64 * SECONDS_PER_VALUE
            + (worked_on.min(20_000) * width) as f64 * SECONDS_PER_CLUSTERED_VALUE,
        // Ward holds its rows several times over, once in f64.
        memory: 100_000_000 + 700 * all + worked_on * (8 * width + 24 * width.min(1024)),
        results: all * (8 * width + 200),
        bank: 0,
    };
    if let Some(model) = context.checkpoint.as_ref().map(|checkpoint| &checkpoint.architecture) {
        let (precision, views) = (settings.extract.precision.settled(), settings.finetune.views.settled());
        let (format, weights) = (model.token_format(context.has_eight_bit_bank()), 12 * width * width * model.depth);
        let epochs = settings.finetune.epochs.given().unwrap_or(0);
        let classes = settings.classes.given().unwrap_or(0);
        let tried = if settings.finetune.trial == Auto::Is(true) { trial_size(trained, classes) } else { 0 };
        let passes =
            all + if views == Views::Fresh { 2 * epochs * (trained + tried) } else { trained * (views.stored() - 1) };
        // Measured floating-point operations a second.
        let rate = match precision {
            Precision::Int8 => 6.3e11,
            Precision::Bf16 => 3.9e11,
            _ => 2.2e11,
        };
        cost.seconds += passes as f64 * (2 * weights * format.tokens) as f64 / rate;
        cost.seconds +=
            (2 * epochs * (trained + tried)) as f64 * (format.tokens * width) as f64 * SECONDS_PER_TRAINED_VALUE;
        cost.memory += 9 * weights;
        cost.bank = if context.on_cpu() { trained * views.stored() * format.bytes() } else { 0 };
        cost.results += 4 * weights
            + all
                * 4
                * width
                * match settings.extract.patches {
                    Patches::Pooled => (model.grid() / model.pool()).pow(2),
                    Patches::Full => model.grid().pow(2),
                    Patches::None => 0,
                };
    }
    cost
}

/// Prints the plan, and refuses one that this machine cannot hold.
pub fn announce(context: &Context) -> Result<()> {
    let Cost { seconds, memory, results, bank } = cost(context);
    let (size, seconds) = (|bytes: usize| ByteSize(bytes as u64), seconds / rayon::current_num_threads() as f64);
    let time = match seconds {
        _ if !context.on_cpu() => String::new(),
        ..100.0 => format!("{:.0} s, ", seconds.ceil()),
        ..10_000.0 => format!("{:.0} minutes, ", seconds / 60.0),
        _ => format!("{:.0} hours, ", seconds / 3600.0),
    };
    describe(context)?.iter().for_each(|line| context.reporter.note(line));
    context.reporter.note(&format!(
        "from nothing that takes roughly {time}{} of memory and {} of disk",
        size(memory),
        size(2 * results + bank)
    ));
    if let Some(installed) = host_memory().map(|memory| ByteSize(memory.total)) {
        ensure!(
            size(memory) <= installed,
            "this needs about {} of memory, and the machine has {installed}; lower cluster.rows and finetune.images",
            size(memory)
        );
    }
    // What is cached may already hold its share, so only the output folder's counts for certain.
    let free = ByteSize(fs4::available_space(&context.out)?);
    ensure!(
        size(results) <= free,
        "the results need about {}, and {} has {free} free; choose another --out, or set extract.patches=none",
        size(results),
        context.out.display()
    );
    Ok(())
}

/// How a GPU's memory is shared out.
fn on_gpu(context: &Context, budget: Budget, model: &Architecture) -> Vec<String> {
    let (settings, size) = (&context.settings, |bytes: usize| ByteSize(bytes as u64));
    let wave = budget.wave(model, settings.extract.precision.settled());
    let mut lines = vec![format!("the GPU has {} to use, and takes {wave} images at a time", size(budget.gpu))];
    if settings.finetune.method == Method::None {
        return lines;
    }
    let (work, format) = (
        main_workload(settings, model, context.dataset.labels.len()),
        model.token_format(context.has_eight_bit_bank()),
    );
    let Placement { on_gpu, on_host, recomputed } = budget.place(&work, format);
    let places =
        [(on_gpu, "on the GPU"), (on_host, "in the host's memory"), (recomputed, "computed again at each use")];
    let places = places.into_iter().filter(|place| place.0 > 0);
    let places: Vec<String> =
        places.map(|(count, place)| format!("{} {place}", size(count * Shelf::bytes(format)))).collect();
    let (views, bits) = (spelling(&settings.finetune.views), spelling(&settings.memory.bits));
    lines.push(format!("training sees {views} views: a bank in {bits} bits, {}", places.join(" and ")));
    if recomputed > 0 {
        lines.push("computing views again is slow; to avoid it, lower finetune.images or finetune.views".into());
    }
    lines
}

pub fn describe(context: &Context) -> Result<Vec<String>> {
    let (settings, listed, bank) = (&context.settings, context.listed(), ByteSize(cost(context).bank as u64));
    let (finetune, all, noun) = (&settings.finetune, listed.rows.len(), context.noun());
    let (labelled, known) = (listed.labels.labelled().count(), listed.names.len());
    let mut lines = vec![format!("{all} {noun}, {labelled} of them labelled with {known} classes")];
    if context.checkpoint.is_some() {
        let (device, precision) = (spelling(&settings.device), spelling(&settings.extract.precision));
        lines.push(format!("{} on {device} in {precision}", settings.backbone.model));
    }
    let which = |rows: usize| if rows < all { format!("a sample of {rows}") } else { "all".into() };
    if finetune.method == Method::None {
        lines.push(format!("no training{}", if known == 0 { ", since nothing is labelled" } else { "" }));
    } else {
        let (method, rows) = (spelling(&finetune.method), which(finetune.images.settled()));
        lines.push(format!("{method} on {rows} {noun}: {} epochs", spelling(&finetune.epochs)));
    }
    if bank.0 > 0 {
        let (views, cache) = (spelling(&finetune.views), context.cache.root().display());
        lines.push(format!("training sees {views} views: a bank of {bank}, on disk in {cache}"));
    }
    if let Some(checkpoint) = &context.checkpoint {
        lines
            .extend(context.budget()?.into_iter().flat_map(|budget| on_gpu(context, budget, &checkpoint.architecture)));
    }
    if settings.cluster.rows.settled() < all {
        lines.push(format!("clusters come from {} {noun}", which(settings.cluster.rows.settled())));
    }
    Ok(lines)
}
