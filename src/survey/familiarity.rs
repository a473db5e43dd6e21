//! How much each unlabelled row looks like the labelled ones, and what that says about a clustering.
//!
//! If labels fell on their classes at random, an unlabelled row of a known class is as near to labelled rows as they are
//! to each other. So its rank among them, from 0 to 1, is anywhere at all, and that of a new class's row is near 0.

use std::cmp::Reverse;

use anyhow::Result;

use super::modularity::{groups, tightness};
use crate::cluster::neighbours::argmin;
use crate::cluster::{Labels, Metric, Prototypes, Rows, centroids, choose_prototypes, map_products};

/// A row's likeness is its mean cosine to so many labelled rows. Only a class that has more takes part.
const NEAREST: usize = 3;
/// The most rows that are judged, and that they are judged by.
const MOST_JUDGED: usize = 8000;
const MOST_LABELLED: usize = 2000;
/// A cluster of a known class's rows has a mean rank of a half, and a new class's one near 0.
const MODE_RANK: f32 = 0.3;
/// A class's modes must hold this share of the unlabelled rows. A new class that lies close to a known one ranks as a
/// mode does, and among many classes it is the likelier of the two.
const LEAST_IN_MODES: f32 = 0.1;
/// Of the rows that are called strangers, this share may be of a known class after all.
const FALSE_DISCOVERIES: f32 = 0.2;

pub struct Familiarity {
    /// The unlabelled rows that are judged, each of which stands for `step`.
    rows: Vec<usize>,
    step: usize,
    points: Rows,
    /// For each, its rank and the class of its nearest labelled row.
    ranks: Vec<(f32, usize)>,
    /// Where most rows are labelled, a cluster that is looser than this is of several new classes.
    loose: Option<f32>,
    /// Of each known class.
    takes_part: Vec<bool>,
}

/// The share of `sorted` that is at most `value`. Below them all it falls off as their lowest quarter does.
fn rank(sorted: &[f32], value: f32) -> f32 {
    let (below, quarter) = (sorted.partition_point(|&other| other < value), (sorted.len() / 4).max(2));
    let spread = sorted[..quarter].iter().map(|low| sorted[quarter] - low).sum::<f32>() / quarter as f32;
    let beyond = (value - sorted[0]).min(0.0) / spread.max(1e-6);
    beyond.exp() * (1 + below) as f32 / (1 + sorted.len()) as f32
}

/// The places of the least `ranks`, as many as Benjamini and Hochberg's rule allows.
fn discoveries(ranks: &[f32]) -> Vec<usize> {
    let mut places = Vec::from_iter(0..ranks.len());
    places.sort_by(|&a, &b| ranks[a].total_cmp(&ranks[b]));
    let passes = |&count: &usize| ranks[places[count - 1]] * ranks.len() as f32 <= FALSE_DISCOVERIES * count as f32;
    places[..(1..=ranks.len()).rfind(passes).unwrap_or(0)].into()
}

impl Familiarity {
    /// `read` gives some rows' pretrained embeddings, and `labels` are a person's. None if they are too few.
    pub fn new(read: impl Fn(&[usize]) -> Result<Rows>, labels: &Labels) -> Result<Option<Self>> {
        let step = labels.labelled().count().div_ceil(MOST_LABELLED.max(20 * labels.known)).max(1);
        let thinned = |rows: Vec<usize>| Vec::from_iter(rows.into_iter().step_by(step));
        let by_class = Vec::from_iter(labels.by_class().into_iter().map(thinned));
        let takes_part = Vec::from_iter(by_class.iter().map(|rows| rows.len() > NEAREST));
        let mut labelled = Vec::from_iter(by_class.into_iter().filter(|rows| rows.len() > NEAREST).flatten());
        let unlabelled = labels.unlabelled();
        if labelled.is_empty() || unlabelled.is_empty() {
            return Ok(None);
        }
        labelled.sort_unstable();
        let step = unlabelled.len().div_ceil(MOST_JUDGED);
        let rows = Vec::from_iter(unlabelled.into_iter().step_by(step));

        // A metric that had seen the labels would draw the labelled rows together.
        let pretrained = read(&[&labelled[..], &rows].concat())?;
        let all = Metric::fit(&pretrained, &Labels::new(vec![None; pretrained.len()], 0)).apply(&pretrained);
        let [own, judged] = [0..labelled.len(), labelled.len()..all.len()].map(Vec::from_iter);
        let (reference, points) = (all.select(&own), pretrained.select(&judged));
        let likeness = map_products(&all, &reference, |row, cosines| {
            let mut distances = Vec::from_iter(cosines.iter().map(|cosine| -cosine));
            distances.get_mut(row).into_iter().for_each(|own| *own = f32::INFINITY);
            let nearest: [_; NEAREST] = std::array::from_fn(|_| {
                let (place, distance) = argmin(distances.iter().copied());
                distances[place] = f32::INFINITY;
                (place, -distance)
            });
            (nearest.iter().map(|other| other.1).sum::<f32>() / NEAREST as f32, labelled[nearest[0].0])
        });
        let mut usual = Vec::from_iter(likeness[..labelled.len()].iter().map(|own| own.0));
        usual.sort_by(f32::total_cmp);
        let ranked = |&(value, row): &(f32, usize)| Some((rank(&usual, value), labels.of_row[row]?));
        let ranks = likeness[labelled.len()..].iter().filter_map(ranked).collect();

        let classes = Vec::from_iter(labels.select(&labelled).by_class().into_iter().filter(|rows| !rows.is_empty()));
        let within = classes.iter().map(|rows| tightness(&pretrained.select(rows))).sum::<f32>() / classes.len() as f32;
        let is_mostly_labelled = classes.len() > 1 && 2 * step * rows.len() < labels.of_row.len();
        let loose = is_mostly_labelled.then(|| (within + tightness(&pretrained.select(&own))) / 2.0);
        Ok(Some(Self { rows, step, points, ranks, loose, takes_part }))
    }

    /// From a prototype for each cluster of `points`, the known classes' first, to those of at most `most` categories.
    /// A new cluster that looks like a known class becomes a mode of it, one that is a mixture is taken apart, and strangers
    /// in known classes get categories.
    pub fn regroup(&self, points: &Rows, labels: &Labels, prototypes: Rows, most: usize) -> Result<Prototypes> {
        let (known, mut members) = (labels.known, vec![Vec::new(); prototypes.len()]);
        let given = |place: usize| labels.of_row[self.rows[place]];
        let choices = choose_prototypes(&points.select(&self.rows), &prototypes, &labels.absent, given);
        for (place, choice) in choices.iter().enumerate() {
            members[choice.prototype].push(place);
        }
        let (mut modes, mut new, mut mixed) = (Vec::new(), Vec::new(), Vec::new());
        let is_loose =
            |places: &[usize]| self.loose.is_some_and(|loose| tightness(&self.points.select(places)) < loose);
        let found = (known..).zip(members.split_off(known)).filter(|found| self.step > 1 || !found.1.is_empty());
        let found = Vec::from_iter(found.map(|(cluster, places)| (cluster, self.owner(&places), places)));
        let mut shares = vec![0.0; known];
        for (_, owner, places) in &found {
            owner.iter().for_each(|&class| shares[class] += places.len() as f32 / self.rows.len() as f32);
        }
        for (cluster, owner, places) in found {
            match owner.filter(|&class| shares[class] >= LEAST_IN_MODES && !labels.is_absent(class)) {
                Some(class) => {
                    modes.push((class, prototypes.row(cluster).to_vec()));
                    members[class].extend(places);
                }
                None if is_loose(&places) => mixed.extend(places),
                None => new.push((places.len(), prototypes.row(cluster).to_vec())),
            }
        }
        // Where the clusters have caught most of what is new, the rest is their fringe.
        let strangers = self.strangers(&members, labels);
        if strangers.len() > new.iter().map(|cluster| cluster.0).sum() {
            mixed.extend(strangers);
        }
        if !mixed.is_empty() {
            let centre = |group: &[usize]| centroids(points, group.iter().map(|&i| (self.rows[mixed[i]], 0)), 1);
            new.extend(groups(&self.points.select(&mixed))?.iter().map(|group| (group.len(), centre(group).values)));
        }
        new.sort_by_key(|cluster| Reverse(cluster.0));
        new.truncate(most - known);

        let (modes, further): (Vec<usize>, Vec<Vec<f32>>) = modes.into_iter().unzip();
        let mut rows = prototypes.select(&Vec::from_iter(0..known));
        rows.values.extend(new.into_iter().map(|cluster| cluster.1).chain(further).flatten());
        Ok(Prototypes { rows, modes })
    }

    /// The share of the unlabelled rows that is of no known class. None unless the labels are dense enough to tell.
    pub fn share_new(&self) -> Option<f64> {
        let familiar = 2 * self.ranks.iter().filter(|rank| rank.0 > 0.5).count();
        self.loose.map(|_| 1.0 - familiar as f64 / self.ranks.len() as f64)
    }

    /// The class that some rows look like, if any.
    fn owner(&self, places: &[usize]) -> Option<usize> {
        let mut votes = vec![0; self.takes_part.len()];
        places.iter().for_each(|&place| votes[self.ranks[place].1] += 1);
        let is_familiar =
            places.iter().map(|&place| self.ranks[place].0).sum::<f32>() > MODE_RANK * places.len() as f32;
        (0..votes.len()).find(|&class| is_familiar && 2 * votes[class] > places.len())
    }

    /// Among each known class's `members`, those that are unlike every labelled row.
    fn strangers(&self, members: &[Vec<usize>], labels: &Labels) -> Vec<usize> {
        let of_class = |class: usize| members[class].iter().map(move |&place| (place, class));
        let judged = Vec::from_iter((0..labels.known).filter(|&class| self.takes_part[class]).flat_map(of_class));
        let found = discoveries(&Vec::from_iter(judged.iter().map(|&(place, _)| self.ranks[place].0)));
        let (mut counts, labelled) = (vec![0; labels.known], labels.by_class());
        found.iter().for_each(|&i| counts[judged[i].1] += self.step);
        // If they are most of a class, its labels are no fair draw.
        let is_fair = |class: usize| 2 * counts[class] < self.step * members[class].len() + labelled[class].len();
        found.into_iter().map(|i| judged[i]).filter(|&(_, class)| is_fair(class)).map(|found| found.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    /// Each row's category, after regrouping the clusters that `cluster_of` gives.
    fn regrouped(points: &Rows, labels: &Labels, cluster_of: impl Fn(usize) -> usize) -> Vec<usize> {
        let count = (0..points.len()).map(&cluster_of).max().unwrap() + 1;
        let prototypes = centroids(points, (0..points.len()).map(|row| (row, cluster_of(row))), count);
        let familiarity = Familiarity::new(|rows| Ok(points.select(rows)), labels).unwrap().unwrap();
        let choices = familiarity.regroup(points, labels, prototypes, 99).unwrap().choose(points, &[], |_| None);
        choices.iter().map(|choice| choice.prototype).collect()
    }

    #[test]
    fn a_cluster_that_labels_fell_on_is_a_mode_of_their_class() {
        // Blobs 0 and 1 are one class, and blob 2 is new.
        let labels = Labels::new((0..180).map(|row| (row < 90 && row % 3 < 2).then_some(0)).collect(), 1);
        let found = regrouped(&blobs(3, 60, 32, 0.5), &labels, |row| row % 3);
        assert!((0..180).all(|row| found[row] == usize::from(row % 3 == 2)), "{found:?}");
    }

    #[test]
    fn a_few_strangers_get_categories_unless_the_labels_are_of_one_scene() {
        // Blobs 2 and 3 have two rows each, which are clustered with the known blobs 0 and 1.
        let rows = Vec::from_iter((0..160).filter(|row| row % 4 < 2 || *row >= 152));
        let labels = Labels::new(rows.iter().map(|&row| (row < 150).then_some(row % 4)).collect(), 2);
        let found = regrouped(&blobs(4, 40, 32, 0.5).select(&rows), &labels, |i| rows[i] % 2);
        assert!(rows.iter().zip(&found).all(|(row, &category)| (row % 4).min(2) == category.min(2)), "{found:?}");

        // Blob 1 is the same class as blob 0, of which a few rows are labelled and no others are there.
        let rows = Vec::from_iter((0..120).filter(|row| row % 2 == 1 || *row < 20));
        let labels = Labels::new(rows.iter().map(|row| (row % 2 == 0).then_some(0)).collect(), 1);
        assert!(regrouped(&blobs(2, 60, 32, 0.5).select(&rows), &labels, |_| 0).iter().all(|&found| found == 0));
    }
}
