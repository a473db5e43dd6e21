//! Mending a clustering by how familiar its rows are: a known class may have several modes, and may hide strangers.

use std::cmp::Reverse;

use anyhow::Result;
use candle_core::Device;

use super::Familiarity;
use super::modularity::{groups, tightness};
use crate::cluster::ward::Tree;
use crate::cluster::{Labels, Prototypes, Rows, centroids, choose_prototypes};

/// A cluster of a known class's rows has a mean rank of a half, and a new class's one near 0.
const MODE_RANK: f32 = 0.3;
/// A class's modes must hold this share of the unlabelled rows. A new class that lies close to a known one ranks as a
/// mode does, and among many classes it is the likelier of the two.
const LEAST_IN_MODES: f32 = 0.1;
/// Of the rows that are called strangers, this share may be of a known class after all.
const FALSE_DISCOVERIES: f32 = 0.2;
/// The rank under which a row is unusual for its class.
const UNUSUAL: f32 = 0.05;

/// The places of the least `ranks`, as many as Benjamini and Hochberg's rule allows.
fn discoveries(ranks: &[f32]) -> Vec<usize> {
    let mut places = Vec::from_iter(0..ranks.len());
    places.sort_by(|&a, &b| ranks[a].total_cmp(&ranks[b]));
    let passes = |&count: &usize| ranks[places[count - 1]] * ranks.len() as f32 <= FALSE_DISCOVERIES * count as f32;
    places[..(1..=ranks.len()).rfind(passes).unwrap_or(0)].into()
}

/// A cluster that holds no known class: its prototype, and the places of its judged rows.
type Cluster<'a> = (&'a [f32], Vec<usize>);

/// What becomes of those clusters.
#[derive(Default)]
struct Verdict<'a> {
    /// The known classes' prototypes, if they change, and their further ones.
    known: Option<Rows>,
    modes: Vec<(usize, Vec<f32>)>,
    new: Vec<Cluster<'a>>,
    /// The places of rows that are new, and have yet to be grouped.
    strangers: Vec<usize>,
}

impl Familiarity {
    /// From a prototype for each cluster of `points`, the known classes' first, to those of at most `most` categories.
    pub fn regroup(&self, points: &Rows, labels: &Labels, prototypes: Rows, most: usize) -> Result<Prototypes> {
        let (known, mut members) = (labels.known, vec![Vec::new(); prototypes.len()]);
        let given = |place: usize| labels.of_row[self.rows[place]];
        let choices = choose_prototypes(&points.select(&self.rows), &prototypes, &labels.absent, given);
        for (place, choice) in choices.iter().enumerate() {
            members[choice.prototype].push(place);
        }
        let found = prototypes.iter().skip(known).zip(members.split_off(known));
        let found = Vec::from_iter(found.filter(|found| self.step > 1 || !found.1.is_empty()));
        let dominant = self.owner(&Vec::from_iter(0..self.rows.len()), 0.75).filter(|&class| !labels.is_absent(class));
        let Verdict { known: renewed, modes, new, strangers } = match dominant {
            Some(class) => self.by_row(class, members.concat(), found, points, labels)?,
            None => self.by_cluster(members, found, labels),
        };

        let mut new = Vec::from_iter(new.into_iter().map(|(prototype, places)| (places.len(), prototype.to_vec())));
        if !strangers.is_empty() {
            let centre = |group: &[usize]| centroids(points, group.iter().map(|&i| (self.rows[strangers[i]], 0)), 1);
            let groups = groups(&self.points.select(&strangers))?;
            new.extend(groups.iter().map(|group| (group.len(), centre(group).values)));
        }
        new.sort_by_key(|cluster| Reverse(cluster.0));
        new.truncate(most - known);

        let (modes, further): (Vec<usize>, Vec<Vec<f32>>) = modes.into_iter().unzip();
        let mut rows = renewed.unwrap_or_else(|| prototypes.select(&Vec::from_iter(0..known)));
        rows.values.extend(new.into_iter().map(|cluster| cluster.1).chain(further).flatten());
        Ok(Prototypes { rows, modes })
    }

    /// A cluster that looks like a known class becomes a mode of it, and one that is a mixture is taken apart.
    fn by_cluster<'a>(&self, mut members: Vec<Vec<usize>>, found: Vec<Cluster<'a>>, labels: &Labels) -> Verdict<'a> {
        let (mut verdict, mut shares) = (Verdict::default(), vec![0.0; labels.known]);
        let is_loose =
            |places: &[usize]| self.loose.is_some_and(|loose| tightness(&self.points.select(places)) < loose);
        let owners = Vec::from_iter(found.iter().map(|(_, places)| self.owner(places, 0.5)));
        for ((_, places), owner) in found.iter().zip(&owners) {
            owner.iter().for_each(|&class| shares[class] += places.len() as f32 / self.rows.len() as f32);
        }
        for ((prototype, places), owner) in found.into_iter().zip(owners) {
            match owner.filter(|&class| shares[class] >= LEAST_IN_MODES && !labels.is_absent(class)) {
                Some(class) => {
                    verdict.modes.push((class, prototype.to_vec()));
                    members[class].extend(places);
                }
                None if is_loose(&places) => verdict.strangers.extend(places),
                None => verdict.new.push((prototype, places)),
            }
        }
        // Where the clusters have caught most of what is new, the rest is their fringe.
        let strangers = self.strangers(&members, labels);
        if strangers.len() > verdict.new.iter().map(|cluster| cluster.1.len()).sum() {
            verdict.strangers.extend(strangers);
        }
        verdict
    }

    /// Where one `class` has most of the rows, the clusters are mostly cuts through it, even those of other known
    /// classes. So the rows `in_known` clusters and in the cuts are judged one by one, and the class gets enough modes
    /// to keep its rows from the other prototypes.
    fn by_row<'a>(
        &self,
        class: usize,
        in_known: Vec<usize>,
        found: Vec<Cluster<'a>>,
        points: &Rows,
        labels: &Labels,
    ) -> Result<Verdict<'a>> {
        let (new, cuts): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(_, places)| 2.0 * self.mean_rank(places) < FALSE_DISCOVERIES);
        let mut own = Vec::from_iter(in_known.into_iter().chain(cuts.into_iter().flat_map(|(_, places)| places)));
        let ranks = self.plain_ranks(&own);
        // A few labels can prove no row a stranger. But whoever labels one class alone expects that there are some.
        let unusual = Vec::from_iter((0..own.len()).filter(|&i| ranks[i] < UNUSUAL));
        let is_presumed = labels.known == 1 && unusual.len() as f32 > UNUSUAL * own.len() as f32;
        let strangers = if is_presumed { unusual } else { discoveries(&ranks) };
        let mut strangers = Vec::from_iter(strangers.into_iter().map(|i| own[i]));
        strangers.sort_unstable();
        own.retain(|place| strangers.binary_search(place).is_err());
        let placed = own.iter().map(|&place| (self.rows[place], self.ranks[place].1));
        let known = Some(centroids(points, labels.labelled().chain(placed), labels.known));
        own.retain(|&place| self.ranks[place].1 == class);

        let labelled = self.labelled.iter().copied().filter(|&row| labels.of_row[row] == Some(class));
        let points = points.select(&Vec::from_iter(own.iter().map(|&place| self.rows[place]).chain(labelled)));
        let count = points.len().isqrt();
        let centres = centroids(&points, Tree::build(&points, &Device::Cpu)?.cut(count).into_iter().enumerate(), count);
        Ok(Verdict { known, modes: centres.iter().map(|centre| (class, centre.to_vec())).collect(), new, strangers })
    }

    fn mean_rank(&self, places: &[usize]) -> f32 {
        places.iter().map(|&place| self.ranks[place].0).sum::<f32>() / places.len().max(1) as f32
    }

    /// If some rows are familiar, the class that over a `share` of them are nearest to.
    fn owner(&self, places: &[usize], share: f32) -> Option<usize> {
        let mut votes = vec![0.0; self.takes_part.len()];
        places.iter().for_each(|&place| votes[self.ranks[place].1] += 1.0);
        votes
            .iter()
            .position(|&votes| votes > share * places.len() as f32)
            .filter(|_| self.mean_rank(places) > MODE_RANK)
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

    #[test]
    fn a_class_that_has_most_rows_keeps_them_however_it_was_cut() {
        // Blob 0 has 200 rows, of which 20 are labelled, and the other three have 7 each.
        let rows = Vec::from_iter((0..800).filter(|row| row % 4 == 0 || *row < 28));
        let labels = Labels::new(rows.iter().map(|&row| (row >= 720).then_some(0)).collect(), 1);
        let points = blobs(4, 200, 32, 0.7).select(&rows);
        for clusters in [1, 5] {
            let found = regrouped(&points, &labels, |i| i % clusters);
            let named = |own: bool| (0..221).filter(|&i| (rows[i] % 4 == 0) == own && found[i] == 0).count();
            assert!(named(true) >= 180 && named(false) == 0, "{clusters}: {found:?}");
        }
    }

    #[test]
    fn a_small_known_class_gives_back_the_large_ones_rows() {
        // Blobs 0 and 1 are the large class, and blob 2, which has ten rows, was clustered with blob 1.
        let rows = Vec::from_iter((0..300).filter(|row| row % 3 < 2 || *row < 30));
        let class = |row: usize| row % 3 / 2;
        let labels = Labels::new(rows.iter().map(|&row| (row / 3 % 2 == 0).then(|| class(row))).collect(), 2);
        let found = regrouped(&blobs(3, 100, 32, 0.5).select(&rows), &labels, |i| (rows[i] % 3).min(1));
        assert_eq!(found, Vec::from_iter(rows.into_iter().map(class)));
    }
}
