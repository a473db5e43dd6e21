//! Ward by rounds of reciprocal nearest neighbours.
//!
//! Merging two clusters that are each other's nearest never brings a third one closer than the nearer of the two was.
//! So all such pairs merge at once, and a floor under any cost stays a floor. Each cluster keeps its runners-up with
//! their floors, and one bound under the cost of everything else. Floors come from f32 matrix products; every choice
//! is made on costs in f64. A cluster searches all others again only when no runner-up beats its bound.

use std::collections::HashMap;

use anyhow::Result;
use candle_core::Device;
use rayon::prelude::*;

use crate::cluster::neighbours::{Candidate, Field};
use crate::cluster::{Labels, Rows};
use crate::kernels::vectorised;

const RUNNERS_UP: usize = 24;
/// Keeps a floor that was derived in f64 under the cost that rounding may later give.
const SHAVE: f64 = 1.0 - 1e-9;

/// The clusters that hold the rows `a` and `b` become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Merge {
    pub a: usize,
    pub b: usize,
    /// The rise in the sum of squared distances to centroids, or -1 where labels force the merge.
    pub cost: f64,
}

pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    vectorised(
        #[inline(always)]
        || {
            let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
            let mut lanes = [0f64; 16];
            for (a, b) in a.iter().zip(b) {
                for i in 0..16 {
                    lanes[i] += (a[i] - b[i]).powi(2);
                }
            }
            lanes.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
        },
    )
}

/// A cost, or a floor under one, and the cluster it leads to. Ties go to the lower id.
type Link = (f64, usize);

#[derive(Default)]
struct Outlook {
    runners_up: Vec<Link>,
    /// No cluster outside `runners_up` costs less.
    bound: f64,
}

struct Cluster {
    /// One of its rows.
    row: usize,
    size: f64,
    centre: Vec<f64>,
    /// Whether it holds a known class. Two that do cost infinity, which leaves every floor a floor.
    is_class: bool,
    /// The cost of its last merge.
    height: f64,
    /// The cluster that it is now part of, or itself.
    owner: usize,
    /// Its place in the field.
    slot: usize,
    outlook: Outlook,
    nearest: Link,
}

struct Forest {
    clusters: Vec<Cluster>,
    field: Field,
    /// The living clusters, by their place in the field.
    alive: Vec<usize>,
    merges: Vec<Merge>,
}

/// Every merge, each after the ones that made its two clusters.
pub fn merges(points: &Rows, labels: &Labels, device: &Device) -> Result<Vec<Merge>> {
    let mut forest = Forest::new(points, labels, device)?;
    let (mut stale, classes) = (forest.alive.clone(), forest.clusters.iter().filter(|c| c.is_class).count());
    while forest.alive.len() > classes.max(1) {
        forest.find_nearest(&stale)?;
        stale = forest.merge_reciprocal_pairs();
    }
    Ok(forest.merges)
}

impl Forest {
    /// A class's labelled rows start as one weighted point. So do identical points, which would otherwise merge only
    /// one pair a round.
    fn new(points: &Rows, labels: &Labels, device: &Device) -> Result<Self> {
        let key = |(row, class): (usize, &Option<usize>)| {
            class.ok_or_else(|| blake3::hash(bytemuck::cast_slice(points.row(row))))
        };
        let (mut groups, mut merges, mut seen) = (Vec::<Vec<usize>>::new(), Vec::new(), HashMap::new());
        for (row, key) in labels.of_row.par_iter().enumerate().map(key).collect::<Vec<_>>().into_iter().enumerate() {
            let id = *seen.entry(key).or_insert(groups.len());
            if let Some(twins) = groups.get_mut(id) {
                merges.push(Merge { a: twins[0], b: row, cost: if key.is_ok() { -1.0 } else { 0.0 } });
                twins.push(row);
            } else {
                groups.push(vec![row]);
            }
        }
        let cluster = |(id, rows): (usize, &Vec<usize>)| {
            let (row, mut centre) = (rows[0], vec![0.0; points.width]);
            for (&row, size) in rows.iter().zip(1..) {
                let values = centre.iter_mut().zip(points.row(row));
                values.for_each(|(own, &x)| *own += (f64::from(x) - *own) / f64::from(size));
            }
            let (size, is_class, outlook) = (rows.len() as f64, labels.of_row[row].is_some(), Outlook::default());
            Cluster { row, size, centre, is_class, height: 0.0, owner: id, slot: id, outlook, nearest: (0.0, id) }
        };
        let clusters: Vec<Cluster> = groups.par_iter().enumerate().map(cluster).collect();
        let field = Field::new(clusters.len(), points.mean(), device, |id| (&clusters[id].centre, clusters[id].size))?;
        Ok(Self { alive: (0..clusters.len()).collect(), clusters, field, merges })
    }

    fn cost(&self, a: usize, b: usize) -> f64 {
        let (a, b) = (&self.clusters[a], &self.clusters[b]);
        if a.is_class && b.is_class {
            return f64::INFINITY;
        }
        a.size * b.size / (a.size + b.size) * squared_distance(&a.centre, &b.centre)
    }

    fn owner(&self, mut id: usize) -> usize {
        while self.clusters[id].owner != id {
            id = self.clusters[id].owner;
        }
        id
    }

    /// A cluster's runners-up as they are now, by id: each living one once, at its lowest floor.
    fn current_runners_up(&self, id: usize) -> Vec<Link> {
        let listed = self.clusters[id].outlook.runners_up.iter().map(|&(floor, other)| (floor, self.owner(other)));
        let mut links: Vec<Link> = listed.filter(|&(_, other)| other != self.owner(id)).collect();
        links.sort_unstable_by(|a, b| a.1.cmp(&b.1).then(a.0.total_cmp(&b.0)));
        links.dedup_by_key(|link| link.1);
        links
    }

    /// Works out exact costs in order of their floors, until no runner-up can win. Returns the tightened outlook,
    /// and the nearest cluster if that is certain.
    fn decide(&self, id: usize) -> (Outlook, Option<Link>) {
        let (mut runners_up, bound) = (self.current_runners_up(id), self.clusters[id].outlook.bound);
        runners_up.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut best = (bound, usize::MAX);
        for link in &mut runners_up {
            if link.0 > best.0 {
                break;
            }
            let exact = (self.cost(id, link.1), link.1);
            best = if exact < best { exact } else { best };
            link.0 = exact.0 * SHAVE;
        }
        runners_up.retain(|link| link.0 < bound);
        (Outlook { runners_up, bound }, (best.0 < bound).then_some(best))
    }

    fn find_nearest(&mut self, stale: &[usize]) -> Result<()> {
        let (mut open, mut wanted) = (self.settle(stale), RUNNERS_UP);
        while !open.is_empty() {
            // Long lists are needed only among near-ties, and are made a few at a time to keep memory linear.
            let at_once = (self.clusters.len() * RUNNERS_UP / wanted).max(1);
            open = open.chunks(at_once).map(|ids| self.search(ids, wanted)).collect::<Result<Vec<_>>>()?.concat();
            wanted = (wanted * 8).min(self.alive.len());
        }
        Ok(())
    }

    /// Decides what can be decided without a search, and returns the rest.
    fn settle(&mut self, ids: &[usize]) -> Vec<usize> {
        let decided: Vec<_> = ids.par_iter().map(|&id| self.decide(id)).collect();
        let mut open = Vec::new();
        for (&id, (outlook, nearest)) in ids.iter().zip(decided) {
            self.clusters[id].outlook = outlook.shortened();
            match nearest {
                Some(nearest) => self.clusters[id].nearest = nearest,
                None => open.push(id),
            }
        }
        open
    }

    /// Gives `ids` new lists of `wanted` runners-up, and returns those for which that was not enough.
    fn search(&mut self, ids: &[usize], wanted: usize) -> Result<Vec<usize>> {
        let asked = if ids.len() == self.alive.len() { &self.alive } else { ids };
        let slots: Vec<usize> = asked.iter().map(|&id| self.clusters[id].slot).collect();
        for (&id, list) in asked.iter().zip(self.field.search(&slots, wanted)?) {
            let bound = if list.len() + 1 == self.alive.len() { f64::INFINITY } else { list[wanted - 1].floor.into() };
            let link = |candidate: Candidate| (candidate.floor.into(), self.alive[candidate.index as usize]);
            let runners_up = list.into_iter().map(link).filter(|link: &Link| link.0 < bound).collect();
            self.clusters[id].outlook = Outlook { runners_up, bound };
        }
        Ok(self.settle(ids))
    }

    /// Returns the clusters that merged or whose nearest did.
    fn merge_reciprocal_pairs(&mut self) -> Vec<usize> {
        let nearest = |id: usize| self.clusters[id].nearest;
        let links = || self.alive.iter().map(|&a| (a, nearest(a).1, nearest(a).0));
        let mut pairs: Vec<_> = links().filter(|&(a, b, _)| a < b && nearest(b).1 == a).collect();
        if pairs.is_empty() {
            // Equal costs can point round in a circle. The cheapest pair of all is always safe.
            pairs.extend(links().min_by(|a, b| a.2.total_cmp(&b.2)));
        }

        let mut touched = vec![false; self.clusters.len()];
        let sizes: Vec<_> = pairs.iter().map(|&(a, b, _)| (self.clusters[a].size, self.clusters[b].size)).collect();
        self.join_centres(&pairs);
        for &(a, b, cost) in &pairs {
            (touched[a], touched[b]) = (true, true);
            self.merge(a, b, cost);
        }
        let outlooks: Vec<_> =
            pairs.par_iter().zip(sizes).map(|(&pair, sizes)| self.joint_outlook(pair, sizes)).collect();
        for (&(a, b, _), outlook) in pairs.iter().zip(outlooks) {
            (self.clusters[a].outlook, self.clusters[b].outlook) = (outlook, Outlook::default());
        }
        self.alive.iter().copied().filter(|&id| touched[id] || touched[self.clusters[id].nearest.1]).collect()
    }

    /// Moves the first of each pair to the centre of both.
    fn join_centres(&mut self, pairs: &[(usize, usize, f64)]) {
        let joint = |&(a, b, _): &(usize, usize, f64)| {
            let (kept, gone) = (&self.clusters[a], &self.clusters[b]);
            let (size, both) = (kept.size + gone.size, kept.centre.iter().zip(&gone.centre));
            let pull = gone.size / size;
            (both.map(|(own, other)| own + pull * (other - own)).collect(), size)
        };
        let joints: Vec<(Vec<f64>, f64)> = pairs.par_iter().with_min_len(64).map(joint).collect();
        let slots = pairs.iter().map(|pair| self.clusters[pair.0].slot);
        self.field.set(&Vec::from_iter(slots.zip(&joints).map(|(slot, joint)| (slot, &joint.0[..], joint.1))));
        for (&(a, b, _), joint) in pairs.iter().zip(joints) {
            (self.clusters[a].centre, self.clusters[a].size) = joint;
            self.clusters[b].centre = Vec::new();
        }
    }

    /// `a`, which is at their joint centre already, takes `b` in.
    fn merge(&mut self, a: usize, b: usize, cost: f64) {
        let [kept, gone] = self.clusters.get_disjoint_mut([a, b]).expect("no cluster is its own nearest");
        kept.is_class |= gone.is_class;
        // Rounding must not sort a merge before the ones it builds on.
        kept.height = cost.max(kept.height).max(gone.height);
        gone.owner = a;
        self.merges.push(Merge { a: kept.row, b: gone.row, cost: kept.height });

        let freed = gone.slot;
        self.field.swap_remove(freed);
        self.alive.swap_remove(freed);
        if let Some(&moved) = self.alive.get(freed) {
            self.clusters[moved].slot = freed;
        }
    }

    /// The outlook of a merged pair from those of its halves, by the Lance-Williams update.
    fn joint_outlook(&self, (a, b, cost): (usize, usize, f64), (size_a, size_b): (f64, f64)) -> Outlook {
        let update = |to_a: f64, to_b: f64, size: f64| {
            // The halves were each other's nearest, so nothing else costs either of them less.
            let sum = (size_a + size) * to_a.max(cost) + (size_b + size) * to_b.max(cost) - size * cost;
            SHAVE * sum / (size_a + size_b + size)
        };
        let halves = [a, b].map(|half| (self.current_runners_up(half), self.clusters[half].outlook.bound));
        let floor = |half: usize, other: usize| {
            let (links, bound) = &halves[half];
            links.binary_search_by_key(&other, |link| link.1).map_or(*bound, |at| links[at].0)
        };
        // The update grows with the third cluster's size, which is at least 1.
        let bound = update(halves[0].1, halves[1].1, 1.0);
        let mut others: Vec<usize> = halves.iter().flat_map(|(links, _)| links).map(|link| link.1).collect();
        others.sort_unstable();
        others.dedup();
        let link = |other: usize| (update(floor(0, other), floor(1, other), self.clusters[other].size), other);
        Outlook { runners_up: others.into_iter().map(link).filter(|link| link.0 < bound).collect(), bound }
    }
}

impl Outlook {
    /// With the far end of a long list given up to the bound.
    fn shortened(mut self) -> Self {
        const LONGEST: usize = 4 * RUNNERS_UP;
        if self.runners_up.len() > LONGEST {
            self.bound = self.runners_up.select_nth_unstable_by(LONGEST, |a, b| a.0.total_cmp(&b.0)).1.0;
            self.runners_up = self.runners_up[..LONGEST].to_vec();
        }
        self
    }
}
