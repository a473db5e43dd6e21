//! Stored tokens, laid out as `record.cuh` has them, in the card's memory or pinned in the host's.

use std::sync::Arc;

use candle_core::{DType, Result, Shape, Tensor};

use super::attention::strip_bytes;
use super::driver::Pinned;
use super::launch::{Launch, sources};
use super::{Gpu, residual_type};
use crate::config::Precision;
use crate::kernels::TokenFormat;
use crate::kernels::gradients::record;

const RECORDS: &[&str] = sources!("row.cuh", "record.cuh", "records.cu");
const POOL: &[&str] = sources!("mma.cuh", "record.cuh", "pool.cu");

pub fn record_bytes(TokenFormat { tokens, width, eight_bit, .. }: TokenFormat) -> usize {
    (4 * width + tokens * (8 + if eight_bit { width + 4 * width.div_ceil(32) } else { 2 * width })).next_multiple_of(16)
}

fn record_type(format: TokenFormat) -> String {
    format!("Record<{}, {}, {}>", format.tokens, format.width, if format.eight_bit { 8 } else { 16 })
}

enum Memory {
    Card { start: u64, _owner: Tensor },
    Host(Pinned),
}

/// One image's tokens.
#[derive(Clone)]
pub struct Record {
    format: TokenFormat,
    memory: Arc<Memory>,
    offset: usize,
}

impl Record {
    /// Whether one copy can take `next` along with this.
    fn adjoins(self: &&Self, next: &&Self) -> bool {
        Arc::ptr_eq(&self.memory, &next.memory) && self.offset + record_bytes(self.format) == next.offset
    }
}

impl Gpu {
    pub fn encode(&self, x: &Tensor, format: TokenFormat) -> Result<Vec<Record>> {
        let (images, each) = (x.dim(0)?, record_bytes(format));
        if x.dims() != [images, format.tokens, format.width] || !format.width.is_multiple_of(8) {
            candle_core::bail!("cannot store tokens of {:?} as {format:?}", x.shape());
        }
        let out = self.blank(images * each, DType::U8)?;
        let name = format!("encode<{}, {}>", record_type(format), x.dtype().as_str());
        let launch = Launch::warps(RECORDS, name, images * format.tokens);
        self.launch(launch, &[&self.dense(x)?, &out, &each, &images, &format.epsilon])?;
        let memory = Arc::new(Memory::Card { start: self.card.address(&out)?, _owner: out });
        Ok((0..images).map(|i| Record { format, memory: memory.clone(), offset: i * each }).collect())
    }
}

/// One allocation, filled from its start.
pub struct Shelf {
    gpu: Arc<Gpu>,
    next: Record,
    end: usize,
}

impl Shelf {
    pub fn new(gpu: Arc<Gpu>, format: TokenFormat, images: usize, on_host: bool) -> Result<Self> {
        let end = images * record_bytes(format);
        let memory = if on_host {
            Memory::Host(gpu.card.pin(end)?)
        } else {
            let owner = gpu.blank(end, DType::U8)?;
            Memory::Card { start: gpu.card.address(&owner)?, _owner: owner }
        };
        Ok(Self { gpu, next: Record { format, memory: Arc::new(memory), offset: 0 }, end })
    }

    pub fn keep(&mut self, records: &[&Record]) -> Result<Vec<Record>> {
        let (card, each, mut kept) = (&self.gpu.card, record_bytes(self.next.format), Vec::new());
        for run in records.chunk_by(Record::adjoins) {
            let (from, to, len) = (run[0], &self.next, run.len() * each);
            assert!(from.format == to.format && to.offset + len <= self.end, "the shelf has no place for these tokens");
            let at = from.offset as u64;
            match (&*from.memory, &*to.memory) {
                (Memory::Card { start, .. }, Memory::Card { start: own, .. }) => {
                    card.copy(own + to.offset as u64, start + at, len)
                }
                (Memory::Card { start, .. }, Memory::Host(own)) => card.download(own, to.offset, start + at, len),
                (Memory::Host(from_host), Memory::Card { start: own, .. }) => {
                    card.upload(own + to.offset as u64, from_host, from.offset, len)
                }
                (Memory::Host(_), Memory::Host(_)) => candle_core::bail!("these tokens are on the host already"),
            }?;
            kept.extend((0..run.len()).map(|i| Record { offset: to.offset + i * each, ..to.clone() }));
            self.next.offset += len;
        }
        Ok(kept)
    }
}

/// Some records on the card, in any order.
#[derive(Clone)]
pub struct Batch {
    pub gpu: Arc<Gpu>,
    pub addresses: Tensor,
    format: TokenFormat,
    _held: Arc<[Record]>,
}

impl Batch {
    /// Records that are on the host start on their way to the card.
    pub fn new(gpu: Arc<Gpu>, records: &[&Record]) -> Result<Self> {
        let (format, is_away) = (records[0].format, |record: &&Record| matches!(*record.memory, Memory::Host(_)));
        assert!(records.iter().all(|record| record.format == format), "a batch has one format");
        let mut away: Vec<&Record> = records.iter().copied().filter(is_away).collect();
        let fetched = if away.is_empty() {
            Vec::new()
        } else {
            Shelf::new(gpu.clone(), format, away.len(), false)?.keep(&away)?
        };
        away = fetched.iter().rev().collect();
        let here = |record: &&'_ Record| away.pop_if(|_| is_away(record)).unwrap_or(record).clone();
        let held: Arc<[Record]> = records.iter().map(here).collect();
        let address = |record: &Record| match *record.memory {
            Memory::Card { start, .. } => start as i64 + record.offset as i64,
            Memory::Host(_) => unreachable!("it has been fetched"),
        };
        let addresses = gpu.tensor(&held.iter().map(address).collect::<Vec<_>>(), held.len().into())?;
        Ok(Self { gpu, addresses, format, _held: held })
    }

    pub fn images(&self) -> usize {
        self.addresses.elem_count()
    }

    pub fn part(&self, first: usize, count: usize) -> Result<Self> {
        Ok(Self { addresses: self.addresses.narrow(0, first, count)?, ..self.clone() })
    }

    /// The first `tokens` of each image.
    fn expand(&self, tokens: usize, raw: bool, dtype: DType) -> Result<Tensor> {
        let (images, name) =
            (self.images(), format!("expand<{}, {}, {raw}>", record_type(self.format), dtype.as_str()));
        let out = self.gpu.blank((images, tokens, self.format.width), dtype)?;
        self.gpu.launch(Launch::warps(RECORDS, name, images * tokens), &[&self.addresses, &out, &images, &tokens])?;
        Ok(out.detach())
    }

    pub fn cls(&self) -> Result<Tensor> {
        self.expand(1, true, DType::F32)?.reshape((self.images(), self.format.width))
    }

    pub fn raw(&self, precision: Precision) -> Result<Tensor> {
        self.expand(self.format.tokens, true, residual_type(precision))
    }

    pub fn standardised(&self) -> Result<Tensor> {
        self.expand(self.format.tokens, false, DType::F32)
    }

    /// One pass of `pool.cu`: the backward one if it is given the forward one's `result`.
    fn pool(&self, vectors: &Tensor, result: Option<&Tensor>, scores: &Tensor) -> Result<Tensor> {
        let (heads, width) = (vectors.dim(0)?, self.format.width);
        let warps = width.div_ceil(16).min(8);
        let name = format!("pool<{}, {warps}, {}>", record_type(self.format), result.is_some());
        let launch = Launch::blocks(POOL, name, [self.images(), heads.div_ceil(16), 1], 32 * warps);
        let (shared, out) = (warps * strip_bytes(width.div_ceil(warps)), self.gpu.blank(vectors.shape(), DType::F32)?);
        self.gpu.launch(Launch { shared, ..launch }, &[&self.addresses, vectors, &result, scores, &out, &heads])?;
        Ok(out)
    }

    pub fn attend(&self, reach: &Tensor) -> Result<Tensor> {
        let (heads, TokenFormat { tokens, width, .. }) = (reach.dim(0)?, self.format);
        if (reach.shape(), reach.dtype()) != (&Shape::from((heads, self.images(), width)), DType::F32) {
            candle_core::bail!("{:?} cannot reach into {} images of width {width}", reach.shape(), self.images());
        }
        let scores = self.gpu.blank((heads, self.images(), tokens + 1), DType::F32)?;
        let out = self.pool(&self.gpu.dense(reach)?, None, &scores)?;
        let (batch, input, result) = (self.clone(), reach.clone(), out.detach());
        record(out, &[reach], move |_, slope, gradients| {
            gradients.add(&input, || batch.pool(slope, Some(&result), &scores))
        })
    }
}
