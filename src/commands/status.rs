//! What a run would have to do, and why.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use crate::discover::Found;
use crate::pipeline::files::read_found;
use crate::pipeline::{Run, Stage};
use crate::store::{State, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Freshness {
    Fresh,
    Stale,
    /// Not in the output folder, but ready in the cache.
    Cached,
    Missing,
}

#[derive(Clone, Debug, Serialize)]
pub struct StageStatus {
    pub stage: Stage,
    pub state: Freshness,
    pub reasons: Vec<String>,
    /// What the result on disk took to make, and its size.
    pub seconds: Option<f64>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// The folder that is described.
    pub out: PathBuf,
    /// The known classes, and how many labelled rows each has.
    pub classes: Vec<(String, usize)>,
    pub unlabelled: usize,
    /// What the folder's last clustering found.
    pub found: Option<Found>,
    pub stages: Vec<StageStatus>,
}

impl Run {
    /// Compares the results in `out` with what this run would make. It changes nothing there.
    pub(crate) fn status(&self, out: &Path) -> Result<Status> {
        let (mut state, listed) = (State::read(out)?, self.source.listed());
        let mut stages = Vec::<StageStatus>::new();
        for stage in Stage::ALL {
            let (record, faults) = (state.stages.get(stage.name()).cloned(), self.faults(stage, &state, out));
            let cached = self.task(stage, &state).and_then(|task| Step::cached(&self.tools.cache, &task.0));
            // A change to the patches, which `extract` alone reads, leaves the rest fresh.
            let behind =
                stages.iter().skip(1).find(|earlier| earlier.state != Freshness::Fresh).map(|earlier| earlier.stage);
            let (freshness, reasons) = match (faults, behind, cached) {
                (Some(faults), ..) if !faults.is_empty() => (Freshness::Stale, faults),
                (Some(_), Some(earlier), _) => (Freshness::Stale, vec![format!("{earlier} is not fresh")]),
                (Some(_), None, _) => (Freshness::Fresh, Vec::new()),
                (None, _, Some(cached)) => {
                    state.stages.insert(stage.name().into(), cached);
                    (Freshness::Cached, Vec::new())
                }
                (None, ..) => (Freshness::Missing, Vec::new()),
            };
            stages.push(StageStatus {
                stage,
                state: freshness,
                reasons,
                seconds: record.as_ref().map(|r| r.seconds),
                bytes: record.map(|r| r.bytes),
            });
        }
        let mut classes: Vec<(String, usize)> = listed.names.iter().map(|name| (name.clone(), 0)).collect();
        listed.labels.labelled().for_each(|(_, class)| classes[class].1 += 1);
        let unlabelled = listed.rows.len() - listed.labels.labelled().count();
        Ok(Status { out: out.into(), classes, unlabelled, found: read_found(out).ok(), stages })
    }
}
