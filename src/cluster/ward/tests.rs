use rand::RngExt;

use super::*;
use crate::cluster::testing::blobs;
use crate::kernels::seeded;

#[test]
fn reciprocal_neighbours_give_kodamas_merges() {
    for (classes, each, width, noise) in
        [(1, 1, 3, 1.0), (2, 1, 3, 1.0), (1, 500, 2, 1.0), (7, 130, 37, 0.8), (30, 30, 200, 2.0), (3, 150, 20, 1e-4)]
    {
        let points = blobs(classes, each, width, noise);
        let (ours, theirs) =
            (Tree::by_reciprocal_neighbours(&points, &Device::Cpu).unwrap(), Tree::by_condensed_matrix(&points));
        assert_eq!(ours.merges.len(), points.len() - 1);
        for (ours, theirs) in ours.merges.iter().zip(&theirs.merges) {
            assert!((ours.cost - theirs.cost).abs() <= 1e-7 * theirs.cost, "{ours:?} is not {theirs:?}");
        }
        for count in 1..=points.len() {
            assert_eq!(ours.cut(count), theirs.cut(count), "at {count} of {} points", points.len());
        }
    }
}

/// Replays the merges naively, and checks that each that no label forced was a cheapest one of those allowed.
fn assert_each_merge_is_cheapest(points: &Rows, labels: &Labels, tree: &Tree) {
    let mut class = labels.of_row.clone();
    let as_cluster = |point: &[f32]| Some((1.0, point.iter().copied().map(f64::from).collect::<Vec<_>>()));
    let mut clusters: Vec<Option<(f64, Vec<f64>)>> = points.iter().map(as_cluster).collect();
    let mut parents: Vec<usize> = (0..points.len()).collect();
    let cost = |(m, x): &(f64, Vec<f64>), (n, y): &(f64, Vec<f64>)| {
        m * n / (m + n) * x.iter().zip(y).map(|(x, y)| (x - y) * (x - y)).sum::<f64>()
    };
    assert_eq!(tree.merges.len(), points.len() - labels.known.max(1));
    for merge in &tree.merges {
        let alive: Vec<_> = clusters.iter().zip(&class).filter_map(|(x, class)| Some((x.as_ref()?, class))).collect();
        let pairs = (0..alive.len()).flat_map(|i| (0..i).map(move |j| (i, j)));
        let allowed = pairs.filter(|&(i, j)| alive[i].1.is_none() || alive[j].1.is_none());
        let cheapest = allowed.map(|(i, j)| cost(alive[i].0, alive[j].0)).fold(f64::INFINITY, f64::min);
        let (a, b) = (root(&mut parents, merge.a), root(&mut parents, merge.b));
        let (x, y) = (clusters[a].take().unwrap(), clusters[b].take().unwrap());
        if class[a].is_some() && class[b].is_some() {
            assert_eq!(class[a], class[b]);
        } else {
            assert!(
                cost(&x, &y) <= cheapest + 1e-9 && (cost(&x, &y) - merge.cost).abs() < 1e-9,
                "{merge:?}, not {cheapest}"
            );
        }
        class[a] = class[a].or(class[b]);
        clusters[a] = Some((x.0 + y.0, x.1.iter().zip(&y.1).map(|(p, q)| (x.0 * p + y.0 * q) / (x.0 + y.0)).collect()));
        parents[b] = a;
    }
}

#[test]
fn with_ties_and_duplicates_each_merge_is_a_cheapest_one() {
    let mut rng = seeded(0, "ties");
    let lattice = |(width, levels): (usize, u8)| Rows {
        values: (0..150 * width).map(|_| f32::from(rng.random_range(0..levels))).collect(),
        width,
    };
    let mut cases: Vec<Rows> =
        [(1, 1), (1, 90), (2, 4), (2, 12), (3, 5), (8, 2), (12, 2)].repeat(3).into_iter().map(lattice).collect();
    // The corners of a simplex: every pair costs the same, far beyond any list of runners-up.
    cases.push(Rows { values: (0..60 * 60).map(|i| f32::from(i % 61 == 0)).collect(), width: 60 });
    for points in cases {
        let unlabelled = Labels::new(vec![None; points.len()], 0);
        assert_each_merge_is_cheapest(
            &points,
            &unlabelled,
            &Tree::by_reciprocal_neighbours(&points, &Device::Cpu).unwrap(),
        );
    }
}

#[test]
fn from_classes_each_merge_is_a_cheapest_one_that_joins_no_two() {
    for (known, labelled, noise) in [(1, 5, 1.0), (7, 40, 0.5), (60, 120, 2.0), (5, 199, 1.0)] {
        let points = blobs(8, 25, 6, noise);
        let labels = Labels::new((0..200).map(|row| (row < labelled).then_some(row % known)).collect(), known);
        assert_each_merge_is_cheapest(&points, &labels, &Tree::from_classes(&points, &labels, &Device::Cpu).unwrap());
    }
}

#[test]
fn nan_is_refused() {
    assert!(Tree::build(&Rows { values: vec![0.0, f32::NAN, 1.0], width: 1 }, &Device::Cpu).is_err());
}
