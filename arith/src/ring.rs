//! Consistent hashing: libketama's ring, and Lamping and Veach's jump hash.

use md5::{Digest, Md5};

use crate::error::{Invalid, quote, within};

pub const MAX_NODES: usize = 4096;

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
    pub fn new(named: Vec<(&str, Node)>, weights: Option<&[i32]>) -> Result<Self, Invalid> {
        check_lengths(named.len(), weights.map(<[i32]>::len))?;
        let (names, nodes): (Vec<&str>, Vec<Node>) = named.into_iter().unzip();
        let equal = vec![1; nodes.len()];
        let weights = weights.unwrap_or(&equal);
        let mut total = 0;
        for &weight in weights {
            total += within("weight", weight.into(), 1..=i32::MAX.into())?;
        }

        // Going by name settles points that two nodes share, in any list order.
        let mut by_name: Vec<usize> = (0..nodes.len()).collect();
        by_name.sort_unstable_by_key(|&node| names[node]);
        if let Some(pair) = by_name.windows(2).find(|pair| names[pair[0]] == names[pair[1]]) {
            return Err(Invalid::Nodes(format!("{} is listed twice.", quote(names[pair[0]]))));
        }

        let mut points = Vec::with_capacity(160 * nodes.len());
        for node in by_name {
            let name = Md5::new().chain_update(names[node]).chain_update("-");
            for i in 0..40 * nodes.len() as i64 * i64::from(weights[node]) / total {
                let digest = name.clone().chain_update(i.to_string());
                points.extend(words(digest).map(|point| (point, node as u32)));
            }
        }
        points.sort_by_key(|point| point.0);
        Ok(Ring { nodes, points })
    }

    /// The node that `key` belongs to.
    pub fn node(&self, key: &str) -> &Node {
        let [hash, ..] = words(Md5::new_with_prefix(key));
        let at = self.points.partition_point(|point| point.0 < hash);
        // The heaviest node has 40 digests at least, so there is a first point.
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
