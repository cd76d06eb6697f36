//! Random operations against a plain map.

use std::collections::HashMap;

use floodwall::TenantConfig;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::traffic::*;

#[derive(Clone, Debug)]
enum Op {
    /// Keys from the first, their number, and the length of their values.
    Insert(usize, usize, usize),
    Remove(usize, usize),
    Clear,
    Hold(usize),
    MaxEntries(Option<usize>),
    Resize(usize),
    Maintain,
}

const KEYS: usize = 3000;

fn ops(evicting: bool) -> impl Strategy<Value = Vec<(usize, Op)>> {
    let weight = u32::from(evicting);
    let op = prop_oneof![
        6 => (0..KEYS, 1..1500usize, 0..300usize).prop_map(|(first, count, len)| Op::Insert(first, count, len)),
        3 => (0..KEYS, 1..4usize, 0..60_000usize).prop_map(|(first, count, len)| Op::Insert(first, count, len)),
        4 => (0..KEYS, 1..KEYS).prop_map(|(first, count)| Op::Remove(first, count)),
        1 => Just(Op::Clear),
        2 => (0..KEYS).prop_map(Op::Hold),
        1 => Just(Op::Maintain),
        1 + weight => proptest::option::of(0..1000usize).prop_map(move |most| Op::MaxEntries(most.filter(|_| evicting))),
        1 + weight => (MIB..2 * MIB).prop_map(move |budget| Op::Resize(if evicting { budget } else { 32 * budget })),
    ];
    proptest::collection::vec((0..2usize, op), 1..40)
}

/// With room, the cache is the map. Without, it may forget, but never remembers wrongly.
fn run(ops: Vec<(usize, Op)>, evicting: bool) {
    let cache = cache(if evicting { MIB } else { 32 * MIB });
    let names = ["a", "b"];
    let tenants = names.map(|name| cache.tenant(name).unwrap());
    let (mut maps, mut held) = ([HashMap::new(), HashMap::new()], Vec::new());
    for (step, (which, op)) in ops.into_iter().enumerate() {
        let (tenant, map) = (&tenants[which], &mut maps[which]);
        match op {
            Op::Insert(first, count, len) => (first..first + count).map(|n| n % KEYS).for_each(|n| {
                map.insert(n, value(n + step * KEYS, len));
                tenant.insert(key(n), &map[&n]).unwrap();
            }),
            Op::Remove(first, count) => (first..first + count).map(|n| n % KEYS).for_each(|n| {
                let (had, removed) = (map.remove(&n).is_some(), tenant.remove(&key(n)));
                assert!(had == removed || (had && evicting));
            }),
            Op::Clear => {
                map.clear();
                tenant.clear();
            }
            Op::Hold(n) => held.extend(tenant.get(&key(n)).map(|found| (found, map[&n].clone()))),
            Op::MaxEntries(most) => {
                let config = most.map_or(TenantConfig::new(), |most| TenantConfig::new().max_entries(most));
                assert!(
                    cache.tenant_with(names[which], config).unwrap().stats().entries <= most.unwrap_or(KEYS)
                );
            }
            Op::Resize(budget) => cache.resize(budget).unwrap(),
            Op::Maintain => cache.maintain(),
        }
        for (tenant, map) in tenants.iter().zip(&mut maps) {
            for n in 0..KEYS {
                match tenant.get(&key(n)) {
                    Some(found) => assert!(*found == map[&n]),
                    None => assert!(map.remove(&n).is_none() || evicting),
                }
            }
            assert_eq!(tenant.stats().entries, map.len());
        }
    }
    assert!(held.iter().all(|(found, expected)| **found == *expected));
    drop(held);
    audit(&cache);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_cache_with_room_is_a_map(ops in ops(false)) {
        run(ops, false);
    }

    #[test]
    fn a_full_cache_forgets_but_is_never_wrong(ops in ops(true)) {
        run(ops, true);
    }
}
