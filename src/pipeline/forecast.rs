//! What a run is about to do and roughly what it will take, said before it starts.

use std::path::Path;

use anyhow::{Result, ensure};

use super::source::Source;
use super::speed::{seconds_per_picture, seconds_per_product};
use crate::config::{ByteSize, Patches, Precision, Views, spelling};
use crate::error::require;
use crate::kernels::{Shelf, host_memory};
use crate::methods::{Shared, Training, Unfrozen};
use crate::plan::Plan;
use crate::survey::Trial;
use crate::tokens::{Budget, Images, Placement, Tools};

/// Work in multiplications of a matrix product in f32, or what takes as long. For each value of an embedding: to pass
/// through all stages, to be surveyed and clustered, and to pass through an adapter's training step.
const PER_VALUE: f64 = 8e3;
const PER_CLUSTERED_VALUE: f64 = 1e5;
const PER_ADAPTED_VALUE: f64 = 5e3;
/// For each value of a view's tokens: to pass through a training step, and through a block's attention and norms.
const PER_TRAINED_VALUE: f64 = 600.0;
const PER_ATTENDED_VALUE: f64 = 700.0;

struct Cost {
    /// A CPU's work: the views that go through the frozen blocks, and the multiplications of all the rest.
    views: usize,
    products: f64,
    memory: usize,
    /// Of the results, which are in the cache and in the output folder.
    results: usize,
    bank: usize,
}

pub struct Forecast<'a> {
    pub source: &'a Source,
    pub plan: &'a Plan,
    pub tools: &'a Tools,
    /// The model's name.
    pub model: &'a str,
    pub patches: Patches,
    /// Of a GPU's bank.
    pub bits: Option<usize>,
}

impl Forecast<'_> {
    fn cost(&self) -> Cost {
        let (plan, all, images) = (self.plan, self.source.dataset.labels.len(), self.source.images(self.tools));
        let width = images.map_or_else(|| self.source.dataset.first_width(), |images| images.architecture().width);
        let trained = plan.training.as_ref().map_or(0, |_| plan.drawn.len());
        let worked_on = trained.max(plan.grouping.rows.min(all));
        let mut cost = Cost {
            views: all,
            products: width as f64 * (all as f64 * PER_VALUE + worked_on.min(20_000) as f64 * PER_CLUSTERED_VALUE),
            // Ward holds its rows several times over, once in f64.
            memory: 100_000_000 + 700 * all + worked_on * (8 * width + 24 * width.min(1024)),
            results: all * (8 * width + 200),
            bank: 0,
        };
        let seen = plan.training.as_ref().map_or(0, |training| {
            let tried = if training.trial { Trial::size(trained, plan.classes.unwrap_or(0)) } else { 0 };
            2 * training.shared.schedule.epochs * (trained + tried)
        });
        let Some((model, precision)) = images.map(|images| (images.architecture(), images.model.precision)) else {
            return Cost { products: cost.products + (seen * width) as f64 * PER_ADAPTED_VALUE, ..cost };
        };
        let (format, weights) = (model.token_format(precision == Precision::Int8), 12 * width * width * model.depth);
        if let Some(Training { shared: Shared { views, .. }, .. }) = plan.training {
            cost.views += if views == Views::Fresh { seen } else { trained * (views.stored() - 1) };
            cost.products += seen as f64 * (format.tokens * width) as f64 * PER_TRAINED_VALUE;
            cost.bank = if self.tools.machine.on_cpu() { trained * views.stored() * format.bytes() } else { 0 };
        }
        cost.memory += 9 * weights;
        cost.results += 4 * weights + all * 4 * width * model.squares(self.patches);
        cost
    }

    /// On this machine's CPU.
    fn seconds(&self, cost: &Cost) -> Result<f64> {
        let per_product = seconds_per_product(Precision::F32)?;
        let Some(images) = self.source.images(self.tools) else { return Ok(cost.products * per_product) };
        let (model, frozen) = (images.architecture(), seconds_per_product(images.model.precision)?);
        let values = (model.token_format(false).tokens * model.width) as f64;
        let block = values * (12.0 * model.width as f64 * frozen + PER_ATTENDED_VALUE * per_product);
        let view = model.last_block() as f64 * block + seconds_per_picture(images)?;
        let patches = if self.patches == Patches::None { 0.0 } else { images.dataset.labels.len() as f64 * block };
        Ok(cost.products * per_product + cost.views as f64 * view + patches)
    }

    /// Says the plan, and refuses one that this machine or the folder `out` cannot hold.
    pub fn announce(&self, out: &Path) -> Result<()> {
        let cost @ Cost { memory, results, bank, .. } = self.cost();
        let time = match self.tools.machine.on_cpu().then(|| self.seconds(&cost)).transpose()? {
            None => String::new(),
            Some(seconds @ ..100.0) => format!("{:.0} s, ", seconds.ceil()),
            Some(seconds @ ..10_000.0) => format!("{:.0} minutes, ", seconds / 60.0),
            Some(seconds) => format!("{:.0} hours, ", seconds / 3600.0),
        };
        let [memory, disk, results] = [memory, 2 * results + bank, results].map(size);
        self.describe()?;
        self.tools
            .reporter
            .note(&format!("from nothing that takes roughly {time}{memory} of memory and {disk} of disk"));
        if let Some(installed) = host_memory().map(|memory| ByteSize(memory.total)) {
            require!(
                memory <= installed,
                OutOfMemory,
                "this needs about {memory} of memory, and the machine has {installed}; lower cluster.rows and finetune.images"
            );
        }
        // What is cached may already hold its share, so only the output folder's counts for certain.
        let (free, out) = (ByteSize(fs4::available_space(out)?), out.display());
        ensure!(
            results <= free,
            "the results need about {results}, and {out} has {free} free; choose another --out, or set extract.patches=none"
        );
        Ok(())
    }

    pub fn describe(&self) -> Result<()> {
        let (plan, listed, say) = (self.plan, self.source.listed(), |line: String| self.tools.reporter.note(&line));
        let (all, noun, machine) = (listed.rows.len(), self.source.dataset.kind.noun(), &self.tools.machine);
        let (labelled, known, images) =
            (listed.labels.labelled().count(), listed.names.len(), self.source.images(self.tools));
        say(format!("{all} {noun}, {labelled} of them labelled with {known} classes"));
        if let Some(images) = images {
            say(format!("{} on {} in {}", self.model, spelling(&machine.choice), spelling(&images.model.precision)));
        }
        let which = |rows: usize| if rows < all { format!("a sample of {rows}") } else { "all".into() };
        match &plan.training {
            None if known == 0 => say("no training, since nothing is labelled".into()),
            None if plan.lacks_labels => {
                say("no training, since it gains nothing with so few known classes; finetune.trial=true trains".into())
            }
            None => say("no training".into()),
            Some(Training { method, rows, shared, .. }) => {
                say(format!("{} on {} {noun}: {} epochs", spelling(method), which(*rows), shared.schedule.epochs));
                if let bank @ 1.. = self.cost().bank {
                    let (views, cache) = (spelling(&shared.views), self.tools.cache.root().display());
                    say(format!("training sees {views} views: a bank of {}, on disk in {cache}", size(bank)));
                }
            }
        }
        if let Some(images) = images {
            machine.budget()?.into_iter().for_each(|budget| self.share_out(budget, images, say));
        }
        if plan.grouping.rows < all {
            say(format!("clusters come from {} {noun}", which(plan.grouping.rows)));
        }
        Ok(())
    }

    /// Says what a GPU's memory goes to.
    fn share_out(&self, budget: Budget, images: Images, say: impl Fn(String)) {
        let (model, precision) = (images.architecture(), images.model.precision);
        say(format!(
            "the GPU has {} to use, and takes {} images at a time",
            size(budget.gpu),
            budget.wave(model, precision)
        ));
        let Some((training, bits)) = self.plan.training.as_ref().zip(self.bits) else { return };
        let (views, format) = (training.shared.views, model.token_format(bits == 8));
        let work = training.workload(model, precision, Unfrozen::LastBlock, self.plan.drawn.len(), views);
        let Placement { on_gpu, on_host, recomputed } = budget.place(&work, format);
        let places =
            [(on_gpu, "on the GPU"), (on_host, "in the host's memory"), (recomputed, "computed again at each use")];
        let places = places.into_iter().filter(|place| place.0 > 0);
        let places =
            Vec::from_iter(places.map(|(count, place)| format!("{} {place}", size(count * Shelf::bytes(format)))));
        say(format!("training sees {} views: a bank in {bits} bits, {}", spelling(&views), places.join(" and ")));
        if recomputed > 0 {
            say("computing views again is slow; to avoid it, lower finetune.images or finetune.views".into());
        }
    }
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}
