//! From a row's margin to the chance that its category is right.
//!
//! Margins differ in scale between the rehearsals and a trained model, so what carries over is a margin's rank.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{HIDE_ONE_IN, Rehearsal, labelled_share};
use crate::cluster::{Choice, Labels, Table, best_matching, centroids, nearest_prototypes};

const KNOTS: usize = 101;
/// A class that makes up less of its cluster than this may lose it to a class without labels.
const SURE_SHARE: f64 = 0.6;
/// A class is matched by the very rows that are scored, so a smaller lead than this over its next cluster is luck.
const SURE_LEAD: f64 = 2.0;
/// The accuracy that a few classes' estimate is drawn towards, as if so many more classes had shown it.
const USUAL_ACCURACY: f64 = 0.78;
const USUAL_CLASSES: f64 = 3.0;
/// Half of a range's width: at least, and more over the root of the number of known classes.
const DOUBT: [f64; 2] = [0.04, 0.15];
/// Rows go wrong about so many at a time.
const TOGETHER: f64 = 4.0;

/// A hidden label's fate in a rehearsal.
struct Case {
    rank: f64,
    /// The chance that it came out right.
    right: f64,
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

    /// Logistic regression by Newton's method, under a weak prior that matters where cases are few.
    fn fit(cases: &[Case]) -> Self {
        const PRIOR: Curve = Curve { intercept: 0.0, slope: 3.0 };
        const STIFFNESS: f64 = 0.1;
        (0..50).fold(PRIOR, |curve, _| {
            let mut pull = [PRIOR.intercept - curve.intercept, PRIOR.slope - curve.slope].map(|gap| STIFFNESS * gap);
            let [mut aa, mut ab, mut bb] = [STIFFNESS, 0.0, STIFFNESS];
            for &Case { rank, right, weight } in cases {
                let p = curve.at(rank);
                let (miss, weight) = (weight * (right - p), weight * p * (1.0 - p));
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
    /// How many known classes it rests on. Files of format 1 have neither of these.
    #[serde(default)]
    classes: usize,
    /// The share of a chance that is taken off, for new rows that got a known name.
    #[serde(default)]
    discount: f64,
}

impl Reliability {
    pub(super) fn measure(rehearsals: &[Rehearsal], labels: &Labels, count: usize) -> Result<Self> {
        let (mut cases, share) = ([Vec::new(), Vec::new()], labelled_share(rehearsals, labels));
        for Rehearsal { shown, half, points, guide } in rehearsals {
            let clusters = guide.partition(points, shown, count)?;
            let choices = nearest_prototypes(points, &centroids(points, clusters.iter().copied().enumerate(), count));
            let ranks = Ranks::new(labels.unlabelled().into_iter().map(|row| choices[row].margin).collect());
            let hidden = || labels.labelled().filter(|&(row, _)| shown.of_row[row].is_none());
            // A hidden row of a shown class stands for those of its class that were not hidden too.
            let votes = hidden().flat_map(|(row, class)| {
                std::iter::repeat_n((class, choices[row].prototype), if half.has(class) { 1 } else { HIDE_ONE_IN })
            });
            let votes = Table::count(labels.known, count, votes);
            let matching = best_matching(&votes)?;
            let (held, mut sizes, shown_in) =
                (labels.against(&clusters, count), vec![0.0; count], shown.in_clusters(&clusters, count));
            clusters.iter().for_each(|&cluster| sizes[cluster] += 1.0);
            let sureness = |class: usize, cluster: usize| {
                let owned = (held.row(class)[cluster] / (SURE_SHARE * share * f64::max(sizes[cluster], 1.0))).min(1.0);
                let others = votes.row(class).iter().enumerate().filter(|&(other, _)| other != cluster);
                let lead = votes.row(class)[cluster] - others.map(|(_, &votes)| votes).fold(0.0, f64::max);
                owned * if half.has(class) { (lead / SURE_LEAD).clamp(0.0, 1.0) } else { 1.0 }
            };
            let sure: Vec<f64> = (0..labels.known).map(|c| matching[c].map_or(0.0, |k| sureness(c, k))).collect();
            // A rehearsal has more new classes to lose a known class's rows to than the run has. A posing class is
            // there in the run too, though easier to tell apart with its labels.
            let lure = count.saturating_sub(labels.known) as f64
                / shown_in.iter().filter(|class| class.is_none()).count().max(1) as f64;
            let mut lures = vec![lure; count];
            for class in half.classes(labels).filter(|&class| sure[class] > 0.5) {
                matching[class].iter().for_each(|&cluster| lures[cluster] = (1.0 + lure) / 2.0);
            }
            for (row, class) in hidden() {
                let (Choice { prototype: cluster, margin, .. }, is_posing) = (choices[row], half.has(class));
                let is_matched = matching[class] == Some(cluster);
                let is_lost_to_new = !is_matched && shown_in[cluster].is_none_or(|shown| shown == class);
                let (right, weight) = (
                    if is_matched { sure[class] } else { 0.0 },
                    if !is_posing && is_lost_to_new { lures[cluster] } else { 1.0 },
                );
                cases[usize::from(is_posing)].push(Case { rank: ranks.of(margin), right, weight });
            }
        }
        // A wider margin is never taken for worse, whatever a few cases say.
        let [known, new] = cases.map(|cases| Curve::fit(&cases)).map(|curve| {
            let slope = curve.slope.max(0.1);
            Curve { intercept: curve.intercept - (slope - curve.slope) / 2.0, slope }
        });
        Ok(Self { known, new, classes: labels.known, discount: 0.0 })
    }

    /// With this `share` of every chance taken off.
    pub fn less(self, share: f64) -> Self {
        Self { discount: share.max(0.0), ..self }
    }

    /// With `lift` added to the log odds.
    pub fn lifted(self, lift: f64) -> Self {
        let [known, new] = [self.known, self.new].map(|curve| Curve { intercept: curve.intercept + lift, ..curve });
        Self { known, new, ..self }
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
        let (Reliability { known, new, discount, .. }, rank) = (self.reliability, self.margins.of(margin));
        ((1.0 - discount) * (self.share_new * new.at(rank) + (1.0 - self.share_new) * known.at(rank))) as f32
    }

    /// A mean confidence, drawn towards the usual accuracy as far as the known classes are few.
    fn centre(&self, mean: f64) -> f64 {
        let classes = self.reliability.classes as f64;
        (classes * mean + USUAL_CLASSES * USUAL_ACCURACY) / (classes + USUAL_CLASSES)
    }

    /// The accuracy of rows with this `mean` confidence. A few classes can all come out well by luck.
    pub fn estimate(&self, mean: f64) -> f64 {
        mean.min(self.centre(mean))
    }

    /// For so many `rows` with this `mean` confidence, a range that holds their accuracy about four times in five.
    pub fn range(&self, mean: f64, rows: usize) -> [f64; 2] {
        let (classes, centre) = (self.reliability.classes as f64, self.centre(mean));
        let by_chance = 1.28 * (TOGETHER * centre * (1.0 - centre) / rows as f64).sqrt();
        let doubt = (DOUBT[0] + DOUBT[1] / classes.sqrt()).hypot(by_chance);
        [(centre - doubt).clamp(0.0, mean), (centre + doubt).clamp(mean, 1.0)]
    }
}
