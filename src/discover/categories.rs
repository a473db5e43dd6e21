//! A run's categories: their names, their sizes, and how sure it is of a row's.

use serde::{Deserialize, Serialize};

use crate::cluster::{Choice, Labels, Rows, nearest_prototypes};
use crate::survey::{Calibration, Reliability, Trial};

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
    /// The class's name, or `new-001` and so on by size.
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
    /// The chance that it is right. A labelled row has 1.
    pub confidence: f32,
    /// Whether the row is farther from its category than 99% of the fitted rows are from theirs.
    pub is_outlier: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Categories {
    /// A row whose cosine to its nearest prototype is under this is unlike every category.
    outlier_below: f32,
    pub categories: Vec<Category>,
    calibration: Option<Calibration>,
    /// The mean calibrated confidence of the unlabelled rows.
    estimated_accuracy: Option<f64>,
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
    /// If it did not pass, nothing was trained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

impl Categories {
    /// From every row's choice among the `prototypes`.
    pub(super) fn new(
        names: &[String],
        labels: &Labels,
        prototypes: &Rows,
        choices: &[Choice],
        reliability: Option<Reliability>,
    ) -> Self {
        let free: Vec<Choice> = labels.unlabelled().into_iter().map(|row| choices[row]).collect();
        let share_new = free.iter().filter(|c| c.prototype >= labels.known).count() as f64 / free.len() as f64;
        let calibration =
            reliability.map(|found| Calibration::new(found, free.iter().map(|c| c.margin).collect(), share_new));
        let mean_confidence = |calibration: &Calibration| {
            free.iter().map(|c| f64::from(calibration.confidence(c.margin))).sum::<f64>() / free.len() as f64
        };
        let mut cosines: Vec<f32> = choices.iter().map(|choice| choice.cosine).collect();
        Self {
            outlier_below: *cosines.select_nth_unstable_by(choices.len() / 100, f32::total_cmp).1,
            categories: name(names, labels, prototypes, choices),
            estimated_accuracy: calibration.as_ref().map(mean_confidence),
            calibration,
        }
    }

    pub(super) fn assignment(&self, Choice { prototype, cosine, margin, probability }: Choice) -> Assignment {
        Assignment {
            category: prototype,
            is_new: self.categories[prototype].kind == CategoryKind::New,
            confidence: self.calibration.as_ref().map_or(probability, |calibration| calibration.confidence(margin)),
            is_outlier: cosine < self.outlier_below,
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
            trial,
        }
    }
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
    let mut fresh = (1..).map(|number| format!("new-{number:03}")).filter(|name| !names.contains(name));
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
