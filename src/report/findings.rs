//! What the page points out: duplicates, doubtful labels, a map, and how alike the categories are.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use crate::cluster::{Labels, Rows, nearest_neighbours};
use crate::kernels::{normal, product, seeded, values};

/// These keep the page under 30 MB, and quick to make and to open.
const MOST_THUMBNAILS: usize = 5500;
const MOST_LISTED: usize = 100;
const MOST_ON_MAP: usize = 1500;
const MOST_COMPARED: usize = 200;
/// The search for duplicates is quadratic, so it covers this many rows.
const MOST_SEARCHED: usize = 50_000;

const DUPLICATE_COSINE: f32 = 0.985;
const VOTERS: usize = 5;

/// Rows are places in `assignments.parquet`.
#[derive(Default, Serialize)]
pub struct Findings {
    duplicates: Vec<(usize, usize)>,
    duplicate_count: usize,
    /// A labelled row, and its nearest neighbour of the class that most of them have.
    doubtful: Vec<(usize, usize)>,
    /// A row, and its place from 0 to 1000.
    map: Vec<(usize, u16, u16)>,
    /// The largest categories, and the cosines between them in hundredths.
    compared: Vec<usize>,
    similarities: Vec<i8>,
}

fn cosine(points: &Rows, a: usize, b: usize) -> f32 {
    points.row(a).iter().zip(points.row(b)).map(|(a, b)| a * b).sum()
}

/// The report searches only a sample, so it leaves a GPU alone.
fn neighbours(points: &Rows, k: usize) -> Vec<Vec<usize>> {
    nearest_neighbours(points, k, &candle_core::Device::Cpu).expect(crate::cluster::ON_CPU)
}

/// At most `most` of the numbers below `count`, evenly spread.
fn spread(count: usize, most: usize) -> Vec<usize> {
    (0..count.min(most)).map(|i| i * count / count.min(most)).collect()
}

impl Findings {
    /// Training draws each image to its label, right or wrong, so these are judged before it.
    /// `read` gives the embeddings of some rows.
    pub fn of_pretrained(read: impl Fn(&[usize]) -> Result<Rows>, labels: &Labels) -> Result<Self> {
        let searched = spread(labels.of_row.len(), MOST_SEARCHED);
        let points = read(&searched)?;
        let nearest = neighbours(&points, 1).into_iter().enumerate();
        let pairs = nearest.filter_map(|(a, others)| others.first().map(|&b| (a.min(b), a.max(b))));
        let pairs: BTreeSet<_> = pairs.filter(|&(a, b)| cosine(&points, a, b) >= DUPLICATE_COSINE).collect();
        let mut duplicates: Vec<_> = pairs.into_iter().collect();
        duplicates.sort_by_cached_key(|&(a, b)| std::cmp::Reverse(cosine(&points, a, b).to_bits()));
        let duplicate_count = duplicates.len();
        let [duplicates, doubtful] = [duplicates, doubtful(&points, &labels.select(&searched))]
            .map(|pairs| pairs.into_iter().take(MOST_LISTED).map(|(a, b)| (searched[a], searched[b])).collect());
        Ok(Self { duplicates, duplicate_count, doubtful, ..Self::default() })
    }

    pub fn add_trained(
        &mut self,
        read: impl Fn(&[usize]) -> Result<Rows>,
        prototypes: &Rows,
        assigned: &[usize],
    ) -> Result<()> {
        let rows = spread(assigned.len(), MOST_ON_MAP);
        self.map = rows.iter().zip(flatten(&read(&rows)?)).map(|(&row, [x, y])| (row, x, y)).collect();
        let mut sizes: Vec<(usize, usize)> = (0..prototypes.len()).map(|category| (0, category)).collect();
        assigned.iter().for_each(|&category| sizes[category].0 += 1);
        sizes.sort_by(|a, b| b.cmp(a));
        self.compared = sizes.into_iter().take(MOST_COMPARED).map(|(_, category)| category).collect();
        self.compared.sort_unstable();
        let compared = prototypes.select(&self.compared);
        self.similarities = product(compared.operand(), compared.operand().t())
            .into_iter()
            .map(|cosine| (100.0 * cosine).round() as i8)
            .collect();
        Ok(())
    }

    /// The rows that get a thumbnail: the findings', then from each category in turn its most and least confident
    /// unlabelled rows and its labelled ones.
    pub fn worth_showing(&self, assigned: &[usize], confidence: &[f32], labels: &Labels) -> BTreeSet<usize> {
        let mut order: Vec<usize> = (0..assigned.len()).collect();
        let group = |row: usize| (assigned[row], labels.of_row[row].is_some());
        order.sort_by(|&a, &b| group(a).cmp(&group(b)).then(confidence[b].total_cmp(&confidence[a])));
        let mut turns = Vec::new();
        for members in order.chunk_by(|&a, &b| group(a) == group(b)) {
            let is_labelled = group(members[0]).1;
            turns.extend(
                members
                    .iter()
                    .enumerate()
                    .map(|(i, &row)| (if is_labelled { 3 * i } else { i.min(2 * (members.len() - 1 - i)) }, row)),
            );
        }
        turns.sort_unstable();
        let listed = self.duplicates.iter().chain(&self.doubtful).flat_map(|&(a, b)| [a, b]);
        let mut shown = BTreeSet::new();
        for row in
            listed.chain(self.map.iter().step_by(3).map(|place| place.0)).chain(turns.into_iter().map(|turn| turn.1))
        {
            if shown.len() < MOST_THUMBNAILS {
                shown.insert(row);
            }
        }
        shown
    }
}

/// Labelled rows with none of their own class among their nearest labelled neighbours, nearly all of which agree.
fn doubtful(points: &Rows, labels: &Labels) -> Vec<(usize, usize)> {
    let (rows, classes): (Vec<usize>, Vec<usize>) = labels.labelled().unzip();
    let mut sizes = vec![0; labels.known];
    classes.iter().for_each(|&class| sizes[class] += 1);
    let judge = |(i, voters): (usize, Vec<usize>)| {
        let votes = |class: usize| voters.iter().filter(|&&voter| classes[voter] == class).count();
        let rival = *voters.iter().find(|&&voter| votes(classes[voter]) >= VOTERS - 1)?;
        // A class of one or two rows has no neighbours of its own to find.
        (sizes[classes[i]] > 2 && votes(classes[i]) == 0).then_some((rows[i], rows[rival]))
    };
    neighbours(&points.select(&rows), VOTERS).into_iter().enumerate().filter_map(judge).collect()
}

/// t-SNE. It gives the same map each time: from a seeded start, on one thread.
fn flatten(points: &Rows) -> Vec<[u16; 2]> {
    let perplexity = ((points.len() - 1) / 6).min(20);
    let start = normal(&mut seeded(0, "map"), 2 * points.len(), 1e-4, &candle_core::Device::Cpu)
        .and_then(|start| values(&start));
    let (Ok(start), Ok(one_thread), true) =
        (start, rayon::ThreadPoolBuilder::new().num_threads(1).build(), perplexity > 0)
    else {
        return Vec::new();
    };
    let with_distances = |(row, others): (usize, Vec<usize>)| {
        others
            .into_iter()
            .map(|index| bhtsne::Neighbor { index, distance: (2.0 - 2.0 * cosine(points, row, index)).max(0.0).sqrt() })
            .collect()
    };
    let neighbours: Vec<Vec<_>> =
        neighbours(points, 3 * perplexity).into_iter().enumerate().map(with_distances).collect();
    let places = one_thread.install(|| {
        let mut map = bhtsne::tSNE::<f32, _>::new(&neighbours);
        map.perplexity(perplexity as f32)
            .epochs(500)
            .initial_embedding(start)
            .barnes_hut_with_neighbors(0.7, &neighbours)
            .embedding()
    });
    let range = |axis: usize| {
        places[axis..].iter().step_by(2).fold((f32::MAX, f32::MIN), |(low, high), &x| (low.min(x), high.max(x)))
    };
    let ranges = [range(0), range(1)];
    let scale = |place: &[f32; 2]| {
        [0, 1].map(|axis| (1000.0 * (place[axis] - ranges[axis].0) / (ranges[axis].1 - ranges[axis].0)) as u16)
    };
    places.as_chunks().0.iter().map(scale).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn a_copy_and_a_wrong_label_are_found() {
        let points = blobs(3, 20, 64, 0.6).select(&(0..60).chain([7]).collect::<Vec<_>>());
        let of_row = (0..61).map(|row| (row < 60).then_some(if row == 4 { 2 } else { row % 3 })).collect();
        let findings = Findings::of_pretrained(|rows| Ok(points.select(rows)), &Labels::new(of_row, 3)).unwrap();
        assert_eq!(findings.duplicates, [(7, 60)]);
        assert!(matches!(findings.doubtful[..], [(4, rival)] if rival % 3 == 1));
    }

    #[test]
    fn the_map_keeps_groups_apart() {
        let places = flatten(&blobs(3, 30, 16, 0.2));
        let distance = |a: usize, b: usize| {
            u32::from(places[a][0].abs_diff(places[b][0])).pow(2)
                + u32::from(places[a][1].abs_diff(places[b][1])).pow(2)
        };
        assert!((0..90).all(|a| (0..90).filter(|&b| b != a).min_by_key(|&b| distance(a, b)).unwrap() % 3 == a % 3));
    }
}
