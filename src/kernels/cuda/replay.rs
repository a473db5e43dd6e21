//! Running one step again and again as a captured graph, which costs the host one launch and no wait.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use super::driver::Graph;
use super::{Download, Gpu, lock};

/// A step whose work is the same each time, but for the values in its inputs. On a GPU the first one runs as it is
/// written, the second is captured, and the rest repeat that. Only one may be alive on a device.
pub struct Replay {
    gpu: Option<Arc<Gpu>>,
    is_repeated: bool,
    graph: Option<Graph>,
    /// Where the graph reads its inputs and leaves its result.
    places: Option<(Vec<Tensor>, Tensor)>,
}

impl Replay {
    /// Unless the step `is_repeated` often enough to pay for a graph, it always runs as it is written.
    pub fn new(device: &Device, is_repeated: bool) -> Self {
        let gpu = Gpu::on(device);
        gpu.iter().for_each(|gpu| *lock(&gpu.constants) = Some(Default::default()));
        Self { gpu, is_repeated, graph: None, places: None }
    }

    /// `inputs` are on the device, or are u32 on the host. `step` gets them on the device, and may take nothing else
    /// from the host but constants, nor read anything back.
    pub fn run(&mut self, inputs: &[Tensor], step: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Result<Download> {
        let Some(gpu) = &self.gpu else { return Ok(Download::start(&step(inputs)?)?) };
        let set = |place: &Tensor, input: &Tensor| {
            ensure!((place.shape(), place.dtype()) == (input.shape(), input.dtype()), "a replayed step changed shape");
            if input.device().is_cpu() {
                return Ok(gpu.fill(place, &input.flatten_all()?.to_vec1::<u32>()?)?);
            }
            let (input, len) = (input.contiguous()?, input.elem_count() * input.dtype().size_in_bytes());
            Ok(gpu.card.copy(gpu.card.address(place)?, gpu.card.address(&input)?, len)?)
        };
        let copied = |x: &Tensor| {
            let place = gpu.blank(x.shape(), x.dtype())?.detach();
            set(&place, x).map(|()| place)
        };
        let Some((places, result)) = &self.places else {
            let places = inputs.iter().map(copied).collect::<Result<Vec<_>>>()?;
            if !self.is_repeated {
                return Ok(Download::start(&step(&places)?)?);
            }
            let result = copied(&gpu.card.rehearse(|| step(&places))?)?;
            return Ok(Download::start(&self.places.insert((places, result)).1)?);
        };
        places.iter().zip(inputs).try_for_each(|(place, input)| set(place, input))?;
        let graph = match &mut self.graph {
            Some(graph) => graph,
            empty => empty.insert(gpu.card.capture(|| set(result, &step(places)?))?),
        };
        graph.launch()?;
        Ok(Download::start(result)?)
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.gpu.iter().for_each(|gpu| *lock(&gpu.constants) = None);
    }
}
