//! From a row's margin to the chance that its category is right.
//!
//! Margins differ in scale between the rehearsals and a trained model, so what carries over is a margin's rank.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{HIDE_ONE_IN, Rehearsal, labelled_share};
use crate::cluster::{Choice, Labels, Table, best_matching, centroids, nearest_prototypes};

const KNOTS: usize = 101;
/// Of a cluster, what a class must seem to make up to count as its owner. Under a half, since that is a rough figure.
const OWN_SHARE: f64 = 0.4;

struct Trial {
    rank: f64,
    is_right: bool,
    weight: f64,
}

/// The log odds of being right, as a line in the rank of the margin, which goes from 0 to 1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Curve {
    intercept: f64,
    slope: f64,
}

impl Curve {
    fn at(self, rank: f64) -> f64 {
        (1.0 + (-self.intercept - self.slope * rank).exp()).recip()
    }

    /// Logistic regression by Newton's method, under a weak prior that matters where trials are few.
    fn fit(trials: &[Trial]) -> Self {
        const PRIOR: Curve = Curve { intercept: 0.0, slope: 3.0 };
        const STIFFNESS: f64 = 0.1;
        (0..50).fold(PRIOR, |curve, _| {
            let mut pull = [PRIOR.intercept - curve.intercept, PRIOR.slope - curve.slope].map(|gap| STIFFNESS * gap);
            let [mut aa, mut ab, mut bb] = [STIFFNESS, 0.0, STIFFNESS];
            for &Trial { rank, is_right, weight } in trials {
                let p = curve.at(rank);
                let (miss, weight) = (weight * (f64::from(u8::from(is_right)) - p), weight * p * (1.0 - p));
                pull = [pull[0] + miss, pull[1] + miss * rank];
                [aa, ab, bb] = [aa + weight, ab + weight * rank, bb + weight * rank * rank];
            }
            let step = [bb * pull[0] - ab * pull[1], aa * pull[1] - ab * pull[0]].map(|x| x / (aa * bb - ab * ab));
            let damping = 1.0 + step[0].hypot(step[1]);
            Self { intercept: curve.intercept + step[0] / damping, slope: curve.slope + step[1] / damping }
        })
    }
}

/// How often rows of known and of new classes were placed right in the rehearsals.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reliability {
    known: Curve,
    new: Curve,
}

impl Reliability {
    pub(super) fn measure(rehearsals: &[Rehearsal], labels: &Labels, count: usize) -> Result<Self> {
        let (mut trials, share) = ([Vec::new(), Vec::new()], labelled_share(rehearsals, labels));
        for Rehearsal { shown, parity, points, guide } in rehearsals {
            let clusters = guide.partition(points, shown, count);
            let choices = nearest_prototypes(points, &centroids(points, clusters.iter().copied().enumerate(), count));
            let ranks = Ranks::new(labels.unlabelled().into_iter().map(|row| choices[row].margin).collect());
            let hidden = || labels.labelled().filter(|&(row, _)| shown.of_row[row].is_none());
            // A hidden row of a shown class stands for those of its class that were not hidden too.
            let votes = hidden().flat_map(|(row, class)| {
                std::iter::repeat_n((class, choices[row].prototype), if class % 2 == *parity { 1 } else { HIDE_ONE_IN })
            });
            let matching = best_matching(&Table::count(labels.known, count, votes))?;
            let (held, mut sizes, shown_in) =
                (labels.against(&clusters, count), vec![0.0; count], shown.in_clusters(&clusters, count));
            clusters.iter().for_each(|&cluster| sizes[cluster] += 1.0);
            // A rehearsal has more new classes to lose a known class's rows to than the run has.
            let lure = count.saturating_sub(labels.known) as f64
                / shown_in.iter().filter(|class| class.is_none()).count().max(1) as f64;
            for (row, class) in hidden() {
                let (Choice { prototype: cluster, margin, .. }, is_posing) = (choices[row], class % 2 == *parity);
                // A cluster that is mostly some class without labels would be matched to that one.
                let is_right =
                    matching[class] == Some(cluster) && held.row(class)[cluster] >= OWN_SHARE * share * sizes[cluster];
                let is_lost_to_new = !is_right && shown_in[cluster].is_none_or(|shown| shown == class);
                let weight = if !is_posing && is_lost_to_new { lure } else { 1.0 };
                trials[usize::from(is_posing)].push(Trial { rank: ranks.of(margin), is_right, weight });
            }
        }
        // A wider margin is never taken for worse, whatever a few trials say.
        let [known, new] = trials.map(|trials| Curve::fit(&trials)).map(|curve| {
            let slope = curve.slope.max(0.1);
            Curve { intercept: curve.intercept - (slope - curve.slope) / 2.0, slope }
        });
        Ok(Self { known, new })
    }

    /// With `lift` added to the log odds.
    pub fn lifted(self, lift: f64) -> Self {
        let [known, new] = [self.known, self.new].map(|curve| Curve { intercept: curve.intercept + lift, ..curve });
        Self { known, new }
    }
}

/// Evenly spaced quantiles of some margins.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Ranks(Vec<f32>);

impl Ranks {
    fn new(mut margins: Vec<f32>) -> Self {
        margins.sort_unstable_by(f32::total_cmp);
        let last = margins.len().saturating_sub(1);
        Self((0..KNOTS).map(|i| margins.get(i * last / (KNOTS - 1)).copied().unwrap_or(0.0)).collect())
    }

    fn of(&self, margin: f32) -> f64 {
        let above = self.0.partition_point(|&knot| knot <= margin).clamp(1, KNOTS - 1);
        let within = (margin - self.0[above - 1]) / (self.0[above] - self.0[above - 1]).max(f32::MIN_POSITIVE);
        ((above - 1) as f64 + f64::from(within.clamp(0.0, 1.0))) / (KNOTS - 1) as f64
    }
}

/// A [`Reliability`] fitted to one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calibration {
    reliability: Reliability,
    share_new: f64,
    margins: Ranks,
}

impl Calibration {
    /// Of the run's unlabelled rows: their margins, and the share that is in new categories.
    pub fn new(reliability: Reliability, margins: Vec<f32>, share_new: f64) -> Self {
        Self { reliability, share_new, margins: Ranks::new(margins) }
    }

    /// The curves are by a row's true kind, which its category does not tell: known categories take in new rows.
    pub fn confidence(&self, margin: f32) -> f32 {
        let (Reliability { known, new }, rank) = (self.reliability, self.margins.of(margin));
        (self.share_new * new.at(rank) + (1.0 - self.share_new) * known.at(rank)) as f32
    }
}
