//! Sharing out a GPU's memory among the weights, the work in hand and the bank.

use anyhow::Result;

use crate::config::{Auto, ByteSize, Memory, Precision};
use crate::kernels::{Engine, Resident, Shelf, TokenFormat, host_memory};
use crate::vit::Architecture;

/// Of the free memory, what is left for the driver, for kernels not yet loaded and for gaps in the allocator's pool.
const MARGIN: usize = 600_000_000;
/// More images at once than this make the products no quicker.
const LONGEST_WAVE: usize = 256;

/// The bytes that a run may use.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub gpu: usize,
    /// For the part of a bank that the GPU has no room for.
    pub host: usize,
}

/// One phase of training.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub model: &'a Architecture,
    pub precision: Precision,
    /// The first block that trains.
    pub first: usize,
    /// The samples of a step, and how many of them also go through the whole last block.
    pub samples: usize,
    pub whole: usize,
    pub rows: usize,
    pub views: usize,
}

/// How many of a bank's views of images are in each place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub on_gpu: usize,
    pub on_host: usize,
    /// These go through the frozen blocks whenever they are drawn.
    pub recomputed: usize,
}

/// What one image takes in a block: while it passes, and until the backward pass.
fn activations(model: &Architecture, precision: Precision) -> [usize; 2] {
    let tokens = model.token_format(false).tokens;
    let (values, weights) = (tokens * model.width, model.heads * tokens * tokens);
    // Only in f32 are attention's weights ever stored.
    if precision == Precision::F32 {
        [112 * values + 16 * weights, 84 * values + 8 * weights]
    } else {
        [40 * values, 36 * values]
    }
}

impl Workload<'_> {
    fn whole_blocks(&self) -> usize {
        self.model.last_block() - self.first
    }

    /// The model in f32, tuned and in 16 bits; and for what trains its copy, gradient, moments and rounding.
    fn weights(&self) -> usize {
        12 * self.model.width.pow(2) * (10 * self.model.depth + 18 * (1 + self.whole_blocks()))
    }

    /// The samples whose activations a CPU holds at once. A whole block of ViT-B keeps about 50 MB an image there.
    pub fn chunk_on_cpu(&self) -> usize {
        32usize.checked_div(self.whole_blocks()).map_or(512, |samples| samples.max(1))
    }

    fn per_sample(&self) -> usize {
        let [passing, kept] = activations(self.model, self.precision);
        match self.whole_blocks() {
            // Its tokens if they had to be fetched, those in f32, and a few rows for each head.
            0 => self.model.width * (6 * self.model.token_format(false).tokens + 32 * self.model.heads),
            blocks => passing + blocks * kept,
        }
    }
}

impl Budget {
    /// From what is free now. None on a CPU.
    pub fn of(engine: &Engine, settings: &Memory) -> Result<Option<Self>> {
        let bytes = |size: Auto<ByteSize>| size.given().map(|size| size.0 as usize);
        // The rest of the host's memory is for the features, the clustering and the system.
        let host = || {
            bytes(settings.host).unwrap_or_else(|| host_memory().map_or(0, |memory| memory.available as usize) / 3 * 2)
        };
        let within = |free: usize| (free - MARGIN.min(free / 4)).min(bytes(settings.gpu).unwrap_or(usize::MAX));
        Ok(engine.free_memory()?.map(|free| Self { gpu: within(free), host: host() }))
    }

    /// The images to take through the frozen blocks at once.
    pub fn wave(self, model: &Architecture, precision: Precision) -> usize {
        (self.gpu / 8 / activations(model, precision)[0]).clamp(1, LONGEST_WAVE)
    }

    /// The samples whose activations are held at once: a whole step's, if they leave the bank a quarter of the room.
    pub fn chunk(self, work: &Workload) -> usize {
        let wanted = if work.whole_blocks() == 0 { work.samples.max(1024) } else { work.samples };
        (self.gpu.saturating_sub(work.weights()) / 4 * 3 / work.per_sample()).clamp(1, wanted)
    }

    /// The GPU's room goes first to the work, and the bank gets what is left.
    pub fn place(self, work: &Workload, format: TokenFormat) -> Placement {
        let [passing, kept] = activations(work.model, work.precision);
        let wave = self.wave(work.model, work.precision) * passing;
        let step = self.chunk(work) * work.per_sample() + work.whole * (passing + kept);
        let clustering = 8 * work.rows * work.model.width + Resident::working_memory(work.rows);
        let room = self.gpu.saturating_sub(work.weights() + (wave + step).max(clustering));
        let (all, each) = (work.rows * work.views, Shelf::bytes(format));
        let on_gpu = all.min(room / each);
        let on_host = (all - on_gpu).min(self.host / each);
        Placement { on_gpu, on_host, recomputed: all - on_gpu - on_host }
    }

    /// 16 if the whole bank then fits on the GPU, and otherwise 8.
    pub fn bits(self, work: &Workload) -> usize {
        if self.place(work, work.model.token_format(false)).on_gpu == work.rows * work.views { 16 } else { 8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bank_gives_way_in_order_and_a_step_stays_whole() {
        let model = &crate::vit::tests::base();
        let work =
            Workload { model, precision: Precision::F16, first: 11, samples: 256, whole: 0, rows: 50_000, views: 3 };
        let planned = |gpu: usize, host: usize| {
            let budget = Budget { gpu: gpu << 30, host: host << 30 };
            let format = model.token_format(budget.bits(&work) == 8);
            let Placement { on_gpu, on_host, recomputed } = budget.place(&work, format);
            assert!(on_gpu * Shelf::bytes(format) <= budget.gpu && on_host * Shelf::bytes(format) <= budget.host);
            assert_eq!(on_gpu + on_host + recomputed, 150_000);
            (budget.bits(&work), on_host > 0, recomputed > 0)
        };
        assert_eq!(planned(78, 64), (16, false, false));
        assert_eq!(planned(39, 64), (8, false, false));
        assert_eq!(planned(15, 64), (8, true, false));
        assert_eq!(planned(15, 4), (8, true, true));
        assert_eq!(planned(0, 0), (8, false, true));

        let chunk = |gpu: usize| Budget { gpu: gpu << 30, host: 0 }.chunk(&Workload { first: 4, samples: 128, ..work });
        assert!(chunk(15) == 128 && (8..64).contains(&chunk(4)) && chunk(0) == 1);
    }
}
