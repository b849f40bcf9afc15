//! Genes, rings and jump hash.

mod common;

use std::collections::HashSet;

use common::{assert_even, rng};
use rand::RngExt;
use snowflake_arith::error::Invalid;
use snowflake_arith::genes::gene::{self, GeneSet};
use snowflake_arith::genes::ring::{Ring, Style, jump};

/// A ring whose nodes are their places in `names`.
fn ring(names: &[String], weights: Option<&[i32]>, style: Style) -> Result<Ring<usize>, Invalid> {
    Ring::new(names.iter().map(String::as_str).zip(0..).collect(), weights, style)
}

fn weighted(weights: &[i32], style: Style) -> Result<Ring<usize>, Invalid> {
    let names: Vec<String> = (0..weights.len()).map(|n| format!("10.0.0.{n}:11211")).collect();
    ring(&names, Some(weights), style)
}

#[test]
fn routes_reach_every_table() {
    for (databases, tables) in [(8, 16), (3, 7), (64, 64), (1, 1)] {
        let routes: HashSet<_> =
            (0..gene::GENES).map(|gene| gene::route(gene, databases, tables).unwrap()).collect();
        assert_eq!(routes.len() as i32, databases * tables);
    }
    assert!(gene::route(0, 64, 65).is_err());
}

#[test]
fn the_offsets_of_a_shard_reach_each_partition_that_its_genes_do() {
    let mut rng = rng(12);
    for _ in 0..2000 {
        let mut count = || {
            let bits = rng.random_range(0..=12);
            if rng.random() { 1 << bits } else { rng.random_range(1..=1 << bits) }
        };
        let (shards, moduli) = (count(), [count(), 2 * count()]);
        let shard = rng.random_range(0..shards);
        let offsets = gene::shard_offsets(shards, gene::common_modulus(moduli[0], moduli[1]));
        let found: GeneSet = offsets.map(|offset| gene::of_key(shard + offset)).collect();
        for modulus in moduli {
            let needed: HashSet<_> =
                (0..gene::GENES).filter(|g| g % shards == shard).map(|g| g % modulus).collect();
            let known = GeneSet::of_shard(shard, shards).remainders(modulus);
            assert_eq!(known.iter().collect::<HashSet<_>>(), needed);
            assert!(needed.is_subset(&found.remainders(modulus).iter().collect()));
        }
    }
    assert_eq!(gene::shard_offsets(16, 8).count(), 1);
    assert_eq!(gene::shard_offsets(16, 128).count(), 8);
}

#[test]
fn sets_of_genes_unite_and_intersect() {
    let set = |genes: &[i64]| genes.iter().copied().collect::<GeneSet>();
    let mut genes = set(&[4095, 64, 0, 64]);
    genes.unite(&set(&[63]));
    assert_eq!(genes.iter().collect::<Vec<_>>(), [0, 63, 64, 4095]);
    genes.intersect(&set(&[1, 63, 4095]));
    assert_eq!(genes, set(&[63, 4095]));
}

#[test]
fn a_hot_key_spreads_evenly_over_its_own_genes() {
    for key in [0, 4095, -1, i64::MIN, i64::MAX] {
        assert_eq!(gene::spread(key, 77, 1), Ok(key.rem_euclid(4096) as i32));
        for ways in [2, 7, 16, 4096] {
            let genes: Vec<i32> = gene::spread_all(key, ways).unwrap().collect();
            assert_eq!(genes.iter().collect::<HashSet<_>>().len(), ways as usize);
            assert!(genes.iter().all(|gene| (0..4096).contains(gene)));
            // Subkeys with no variety in their low bits.
            let picked = (0..20_000).map(|n| gene::spread(key, n << 22, ways).unwrap());
            let way = |gene| genes.iter().position(|&own| own == gene).unwrap() as i64;
            assert_even(picked.map(way), ways.into());
        }
    }
}

#[test]
fn the_ring_is_that_of_couchbase_rfc_26() {
    let names: Vec<String> = (101..=104).map(|n| format!("192.168.1.{n}:11210")).collect();
    let ring = ring(&names, None, Style::Exact).unwrap();
    let points = ring.points();
    assert_eq!((points.len(), points[0], points[639]), (640, (19_069_626, 3), (4_294_628_205, 1)));
    assert_eq!(names[*ring.node("192.168.1.101:11210-0")], "192.168.1.101:11210");
}

#[test]
fn the_order_of_nodes_does_not_matter_even_where_they_share_a_point() {
    let mut names: Vec<String> = (0..2000).map(|n| format!("node{n}")).collect();
    let owners = |names: &[String]| -> Vec<(u32, String)> {
        let ring = ring(names, None, Style::Exact).unwrap();
        ring.points().iter().map(|&(at, n)| (at, names[n as usize].clone())).collect()
    };
    let forwards = owners(&names);
    assert!(forwards.windows(2).any(|pair| pair[0].0 == pair[1].0));
    names.reverse();
    assert_eq!(owners(&names), forwards);
}

#[test]
fn weights_share_out_the_digests() {
    let count = |ring: &Ring<usize>, node| ring.points().iter().filter(|p| p.1 == node).count();
    let uneven = weighted(&[1, 2], Style::Exact).unwrap();
    assert_eq!((count(&uneven, 0), count(&uneven, 1)), (26 * 4, 53 * 4));
    assert_eq!(*weighted(&[1, i32::MAX], Style::Exact).unwrap().node("key"), 1);
}

#[test]
fn libketama_rounds_some_shares_down() {
    let digests =
        |nodes, style| weighted(&vec![1; nodes], style).unwrap().points().len() / 4 / nodes;
    assert_eq!([7, 60, 61].map(|nodes| digests(nodes, Style::Libketama)), [40, 40, 39]);
    assert_eq!([7, 60, 61].map(|nodes| digests(nodes, Style::Exact)), [40; 3]);
}

#[test]
fn on_a_stable_ring_a_change_to_one_node_moves_no_key_between_others() {
    let moved_between_others = |style| {
        let before = weighted(&[1, 2, 3, 4], style).unwrap();
        let changes = [(3, &[1, 2, 3, 9][..]), (3, &[1, 2, 3]), (4, &[1, 2, 3, 4, 7])];
        changes.map(|(changed, weights)| {
            let after = weighted(weights, style).unwrap();
            let homes = (0..5000).map(|key| [&before, &after].map(|r| *r.node(&key.to_string())));
            homes.filter(|homes| homes[0] != homes[1] && !homes.contains(&changed)).count()
        })
    };
    assert_eq!(moved_between_others(Style::Stable), [0; 3]);
    assert!(moved_between_others(Style::Exact).iter().all(|&moved| moved > 50));
    assert!(matches!(weighted(&[16_384, 1], Style::Stable), Err(Invalid::Range { .. })));
}

#[test]
fn jump_hash_moves_keys_only_to_the_new_shard() {
    assert_eq!([0, 1, 2, 3, 4].map(|key| jump(key, 100).unwrap()), [0, 55, 62, 8, 45]);
    let mut rng = rng(8);
    for _ in 0..20_000 {
        let (key, shards) =
            (rng.random(), rng.random_range(1..i32::MAX) >> rng.random_range(0..31));
        let shards = shards.max(1);
        assert!([jump(key, shards).unwrap(), shards].contains(&jump(key, shards + 1).unwrap()));
    }
}
