//! Consistent hashing: libketama's ring, and Lamping and Veach's jump hash.

use std::str::FromStr;

use md5::{Digest, Md5};

use crate::error::{Invalid, quote, within};

pub const MAX_NODES: usize = 4096;

/// The most that the weights of a `Stable` ring may add up to.
pub const MAX_STABLE_WEIGHT: i64 = 16_384;

/// How many digests a node of average weight gets. Each makes four points.
const DIGESTS: i64 = 40;

/// How a ring's digests are shared out among its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// libketama's formula in exact arithmetic. It has no name, as it is the default.
    Exact,
    /// That formula in the floating point of libketama, which can come out one lower.
    Libketama,
    /// The same number for each unit of weight, whatever the other nodes weigh.
    Stable,
}

impl FromStr for Style {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        match name.trim() {
            name if name.eq_ignore_ascii_case("libketama") => Ok(Style::Libketama),
            name if name.eq_ignore_ascii_case("stable") => Ok(Style::Stable),
            _ => Err(Invalid::Choice { what: "style", choices: "libketama or stable" }),
        }
    }
}

impl Style {
    fn digests(self, weight: i64, total: i64, nodes: i64) -> i64 {
        match self {
            Style::Exact => DIGESTS * nodes * weight / total,
            // The share is a float, the product a double, and what is rounded a float again.
            Style::Libketama => {
                let share = weight as f32 / total as f32;
                (f64::from(share) * DIGESTS as f64 * nodes as f64) as f32 as i64
            }
            Style::Stable => DIGESTS * weight,
        }
    }
}

/// Refuses lists by their lengths, before anything is done with them.
pub fn check_lengths(nodes: usize, weights: Option<usize>) -> Result<(), Invalid> {
    within("number of nodes", nodes as i64, 1..=MAX_NODES as i64)?;
    match weights {
        Some(weights) if weights != nodes => {
            Err(Invalid::Nodes(format!("There are {nodes} nodes and {weights} weights.")))
        }
        _ => Ok(()),
    }
}

#[derive(Clone, Debug)]
pub struct Ring<Node> {
    nodes: Vec<Node>,
    /// Each point and the index of its node, in ascending order.
    points: Vec<(u32, u32)>,
}

impl<Node> Ring<Node> {
    /// Takes each node with its name. Without `weights`, all weigh the same.
    pub fn new(
        named: Vec<(&str, Node)>,
        weights: Option<&[i32]>,
        style: Style,
    ) -> Result<Self, Invalid> {
        check_lengths(named.len(), weights.map(<[i32]>::len))?;
        let (names, nodes): (Vec<&str>, Vec<Node>) = named.into_iter().unzip();
        let equal = vec![1; nodes.len()];
        let weights = weights.unwrap_or(&equal);
        let mut total = 0;
        for &weight in weights {
            total += within("weight", weight.into(), 1..=i32::MAX.into())?;
        }
        if style == Style::Stable {
            within("sum of weights", total, 1..=MAX_STABLE_WEIGHT)?;
        }

        // Going by name settles points that two nodes share, in any list order.
        let mut by_name: Vec<usize> = (0..nodes.len()).collect();
        by_name.sort_unstable_by_key(|&node| names[node]);
        if let Some(pair) = by_name.windows(2).find(|pair| names[pair[0]] == names[pair[1]]) {
            return Err(Invalid::Nodes(format!("{} is listed twice.", quote(names[pair[0]]))));
        }

        let digests = |node: usize| style.digests(weights[node].into(), total, nodes.len() as i64);
        let mut points = Vec::new();
        points.try_reserve_exact(4 * (0..nodes.len()).map(digests).sum::<i64>() as usize)?;
        for (rank, &node) in by_name.iter().enumerate() {
            let name = Md5::new().chain_update(names[node]).chain_update("-");
            for i in 0..digests(node) {
                let digest = name.clone().chain_update(i.to_string());
                points.extend(words(digest).map(|point| (point, rank as u32)));
            }
        }
        // A stable sort would need memory of its own.
        points.sort_unstable();
        points.iter_mut().for_each(|point| point.1 = by_name[point.1 as usize] as u32);
        Ok(Ring { nodes, points })
    }

    /// The node that `key` belongs to.
    pub fn node(&self, key: &str) -> &Node {
        let [hash, ..] = words(Md5::new_with_prefix(key));
        let at = self.points.partition_point(|point| point.0 < hash);
        // The heaviest node has 39 digests at least, so there is a first point.
        &self.nodes[self.points.get(at).unwrap_or(&self.points[0]).1 as usize]
    }

    pub fn points(&self) -> &[(u32, u32)] {
        &self.points
    }
}

fn words(md5: Md5) -> [u32; 4] {
    let digest = u128::from_le_bytes(md5.finalize().into());
    [0, 32, 64, 96].map(|shift| (digest >> shift) as u32)
}

/// The shard of `key`. One more shard takes keys from the others and moves no
/// key between them.
pub fn jump(key: i64, shards: i32) -> Result<i32, Invalid> {
    let shards = within("shards", shards.into(), 1..=i32::MAX.into())?;
    let (mut state, mut shard) = (key as u64, 0);
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let stretch = (1u64 << 31) as f64 / ((state >> 33) + 1) as f64;
        match ((shard + 1) as f64 * stretch) as i64 {
            next if next < shards => shard = next,
            _ => return Ok(shard as i32),
        }
    }
}
