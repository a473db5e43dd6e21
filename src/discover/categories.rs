//! A run's categories: their names, their sizes, and how sure it is of a row's.

use serde::{Deserialize, Serialize};

use super::bulk::Bulk;
use crate::cluster::{Choice, Labels, Prototypes, Rows, nearest_prototypes};
use crate::survey::{Calibration, Reliability, Trial};

/// The share of its confidence that an outlier keeps.
const OUTLIER_CONFIDENCE: f32 = 0.1;

/// What a category stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CategoryKind {
    /// A class that has labels.
    Known,
    /// A group that was discovered.
    New,
    /// A known class that no unlabelled row was given.
    Absent,
}

/// A known class or a discovered group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Category {
    /// The class's name, or `new-001` and so on: by size, or as in the output folder's earlier run.
    #[serde(rename = "category")]
    pub name: String,
    /// What it stands for.
    pub kind: CategoryKind,
    /// How many of its rows had a label.
    pub labelled: usize,
    /// How many had none.
    pub unlabelled: usize,
    /// For a new category, the known class that is most like it.
    pub nearest_known: Option<String>,
}

/// Where one row went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Assignment {
    /// The place of its category among the model's.
    pub category: usize,
    /// Whether that category was discovered.
    pub is_new: bool,
    /// The chance that it is right. A row that a person labelled has 1.
    pub confidence: f32,
    /// Whether the row fits no category: it is far from its own, or has little in common with the fitted rows.
    pub is_outlier: bool,
    /// The place of the next best category, if there is another.
    #[serde(default)]
    pub runner_up: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Categories {
    /// A row whose cosine to its nearest prototype is under this is unlike every category.
    outlier_below: f32,
    #[serde(default)]
    pub(super) bulk: Option<Bulk>,
    pub categories: Vec<Category>,
    /// The class of each prototype after the categories' own.
    #[serde(default)]
    pub modes: Vec<usize>,
    calibration: Option<Calibration>,
    /// Of the unlabelled rows.
    estimated_accuracy: Option<f64>,
    accuracy_range: Option<[f64; 2]>,
}

/// How many categories there are of each kind, and how many unlabelled rows they got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// Known classes that got unlabelled rows.
    pub known_classes: usize,
    /// Categories that were discovered.
    pub new_categories: usize,
    /// Known classes that got none.
    pub absent_classes: usize,
    /// Unlabelled rows that got a known name.
    pub rows_named: usize,
    /// Unlabelled rows in new categories.
    pub rows_new: usize,
    /// The share of the unlabelled rows that is likely to be right, judged without any truth.
    pub estimated_accuracy: Option<f64>,
    /// The least of a range that holds the true share about four times in five.
    pub estimated_accuracy_low: Option<f64>,
    /// The most.
    pub estimated_accuracy_high: Option<f64>,
    /// If it did not pass, nothing was trained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

impl Categories {
    /// From every row's choice among the `prototypes`.
    pub(super) fn new(
        names: &[String],
        labels: &Labels,
        prototypes: &Prototypes,
        choices: &[Choice],
        bulk: Option<Bulk>,
        reliability: Option<Reliability>,
    ) -> Self {
        let free: Vec<Choice> = labels.unlabelled().into_iter().map(|row| choices[row]).collect();
        let share_new = free.iter().filter(|c| c.prototype >= labels.known).count() as f64 / free.len() as f64;
        let calibration =
            reliability.map(|found| Calibration::new(found, free.iter().map(|c| c.margin).collect(), share_new));
        let mean = calibration.as_ref().map(|calibration| {
            free.iter().map(|c| f64::from(calibration.confidence(c.margin))).sum::<f64>() / free.len() as f64
        });
        let mut cosines: Vec<f32> = choices.iter().map(|choice| choice.cosine).collect();
        Self {
            outlier_below: *cosines.select_nth_unstable_by(choices.len() / 100, f32::total_cmp).1,
            bulk,
            categories: name(names, labels, &prototypes.main(), choices),
            modes: prototypes.modes.clone(),
            estimated_accuracy: calibration.as_ref().zip(mean).map(|(own, mean)| own.estimate(mean)),
            accuracy_range: calibration.as_ref().zip(mean).map(|(own, mean)| own.range(mean, free.len())),
            calibration,
        }
    }

    /// `likeness` is the row's to the [`Bulk`].
    pub(super) fn assignment(&self, choice: Choice, likeness: f32) -> Assignment {
        let Choice { prototype: category, cosine, runner_up, margin, probability } = choice;
        let confidence = self.calibration.as_ref().map_or(probability, |calibration| calibration.confidence(margin));
        let is_outlier =
            cosine < self.outlier_below || self.bulk.as_ref().is_some_and(|bulk| bulk.is_far(likeness, category));
        Assignment {
            category,
            is_new: self.categories[category].kind == CategoryKind::New,
            confidence: if is_outlier { OUTLIER_CONFIDENCE * confidence } else { confidence },
            is_outlier,
            runner_up,
        }
    }

    pub fn found(&self, trial: Option<Trial>) -> Found {
        let of_kind = |kind| self.categories.iter().filter(move |c| c.kind == kind).map(|category| category.unlabelled);
        Found {
            known_classes: of_kind(CategoryKind::Known).count(),
            new_categories: of_kind(CategoryKind::New).count(),
            absent_classes: of_kind(CategoryKind::Absent).count(),
            rows_named: of_kind(CategoryKind::Known).sum(),
            rows_new: of_kind(CategoryKind::New).sum(),
            estimated_accuracy: self.estimated_accuracy,
            estimated_accuracy_low: self.accuracy_range.map(|[low, _]| low),
            estimated_accuracy_high: self.accuracy_range.map(|[_, high]| high),
            trial,
        }
    }
}

pub(super) fn numbered(number: usize) -> String {
    format!("new-{number:03}")
}

/// A category for each prototype, of which the known classes' come first.
fn name(names: &[String], labels: &Labels, prototypes: &Rows, choices: &[Choice]) -> Vec<Category> {
    let mut counts = vec![[0, 0]; prototypes.len()];
    for (choice, label) in choices.iter().zip(&labels.of_row) {
        counts[choice.prototype][usize::from(label.is_none())] += 1;
    }
    let known = prototypes.select(&(0..names.len()).collect::<Vec<_>>());
    let nearest = if names.is_empty() { Vec::new() } else { nearest_prototypes(prototypes, &known) };
    // A user's class may itself be called new-001.
    let mut fresh = (1..).map(numbered).filter(|name| !names.contains(name));
    let category = |(i, [labelled, unlabelled]): (usize, [usize; 2])| {
        let (name, kind, nearest_known) = match names.get(i) {
            Some(name) => (name.clone(), if unlabelled > 0 { CategoryKind::Known } else { CategoryKind::Absent }, None),
            None => {
                let nearest_known = nearest.get(i).map(|choice| names[choice.prototype].clone());
                (fresh.next().expect("the numbers never end"), CategoryKind::New, nearest_known)
            }
        };
        Category { name, kind, labelled, unlabelled, nearest_known }
    };
    counts.into_iter().enumerate().map(category).collect()
}
