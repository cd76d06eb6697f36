//! The budget, as the cache's own statistics show it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use floodwall::{Error, TenantConfig};

use crate::traffic::*;

#[test]
fn memory_moves_from_small_values_to_large_and_back_and_keys_in_use_survive() {
    let cache = cache(32 * MIB);
    let tenant = cache.tenant("t").unwrap();
    let (mut next, in_use) = (10_000, 0..5000);
    fill(&tenant, in_use.clone(), 70);
    for (len, least_percent) in [(70, 62), (4000, 80), (400, 80), (40_000, 80), (70, 62)] {
        for _ in 0..40 {
            assert_eq!(present(&tenant, in_use.clone()) * 100 / in_use.len(), 100, "values of {len}");
            let count = 32 * MIB / 8 / (len + 30);
            fill(&tenant, next..next + count, len);
            next += count;
        }
        let stats = cache.stats();
        assert!(stats.memory.payload * 100 >= stats.budget * least_percent, "values of {len}: {stats:?}");
    }
    audit(&cache);
}

#[test]
fn counts_return_to_zero_after_overwrites_of_changing_size_and_removal() {
    let cache = cache(32 * MIB);
    let tenant = cache.tenant("t").unwrap();
    let (empty, mut random) = (cache.stats().bytes, fastrand::Rng::with_seed(1));
    let source = vec![7; 64 * KIB];
    for n in 0..2_000_000 {
        let len = if n % 1000 == 0 { random.usize(..64 * KIB) } else { random.usize(..50 + n / 4000) };
        tenant.insert(key(random.usize(..100_000)), &source[..len]).unwrap();
    }
    (0..100_000).for_each(|n| _ = tenant.remove(&key(n)));
    assert_eq!(tenant.stats().entries, 0);
    eventually("the memory is given back", || cache.stats().bytes < empty + 4 * KIB);
    audit(&cache);
}

#[test]
fn a_held_value_never_changes_and_all_else_is_reclaimed() {
    let cache = cache(4 * MIB);
    let tenant = cache.tenant("t").unwrap();
    [(0, 100), (1, 100_000)].into_iter().for_each(|(n, len)| fill(&tenant, n..n + 1, len));
    let held = [0, 1].map(|n| tenant.get(&key(n)).unwrap());
    for (round, len) in [100, 3000, 100_000, 20, 100].into_iter().cycle().take(20).enumerate() {
        fill(&tenant, 0..2, len + round);
        fill(&tenant, round << 20..(round << 20) + 8 * MIB / (len + 50), len);
    }
    tenant.clear();
    cache.maintain();
    assert!(*held[0] == value(0, 100) && *held[1] == value(1, 100_000));
    let only_they_are_left = |stats: floodwall::CacheStats| {
        (100_000..110_000).contains(&stats.memory.pinned) && stats.bytes < 160 * KIB
    };
    eventually("all else is freed", || only_they_are_left(cache.stats()));
    drop(held);
    eventually("the pinned values are freed", || cache.stats().memory.pinned == 0);
}

#[test]
fn the_budget_holds_and_calls_return_when_many_writers_outrun_housekeeping() {
    for budget in [MIB, 16 * MIB] {
        let (cache, done) = (cache(budget), AtomicBool::new(false));
        let source = vec![7; budget / 4];
        let write = |seed: u64| {
            let (tenant, mut random) =
                (cache.tenant(&format!("t{}", seed % 3)).unwrap(), fastrand::Rng::with_seed(seed));
            for n in 0..6000 {
                let len = if n % 1000 == 999 {
                    random.usize(..budget / 4)
                } else {
                    random.usize(..32 << (n / 700))
                };
                tenant.insert(key(random.usize(..1 << 20)), &source[..len]).unwrap();
                present(&tenant, n..n + 2);
            }
        };
        thread::scope(|scope| {
            let writers: Vec<_> = (0..32).map(|seed| scope.spawn(move || write(seed))).collect();
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    assert!(cache.stats().bytes <= budget);
                }
            });
            let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
            done.store(true, Relaxed);
            assert!(results.iter().all(Result::is_ok));
        });
        audit(&cache);
    }
}

#[test]
fn writes_go_on_while_fifty_thousand_values_are_held() {
    let cache = cache(32 * MIB);
    let tenant = cache.tenant("t").unwrap();
    fill(&tenant, 0..200_000, 100);
    let held: Vec<_> = (0..200_000).step_by(4).map(|n| (n, tenant.get(&key(n)).unwrap())).collect();
    fill(&tenant, 200_000..1_000_000, 100);
    assert!(cache.stats().bytes <= 32 * MIB && tenant.stats().entries > 150_000, "{:?}", cache.stats());
    assert!(held.iter().all(|(n, found)| **found == value(*n, 100)));
}

#[test]
fn a_write_that_pins_leave_no_room_for_fails_without_draining_the_cache() {
    let cache = cache(16 * MIB);
    let tenant = cache.tenant("t").unwrap();
    fill(&tenant, 0..300_000, 100);
    let held: Vec<_> = (0..300_000).step_by(5).filter_map(|n| tenant.get(&key(n))).collect();
    let before = tenant.stats().entries;

    let error = tenant.insert("big", vec![0; 4 * MIB]).unwrap_err();
    assert!(matches!(error, Error::NoRoom { pinned, .. } if pinned > 12 * MIB), "{error}");
    assert_eq!(tenant.stats().entries, before);
    (0..300).for_each(|n| _ = tenant.insert(key(1 << 30 | n), vec![0; 5000 + 500 * n]));
    assert!(tenant.stats().entries > before * 3 / 4, "{:?}", cache.stats());

    drop(held);
    tenant.insert("big", vec![0; 4 * MIB]).unwrap();
    audit(&cache);
}

#[test]
fn resize_works_both_ways_under_load() {
    let (cache, done) = (cache(256 * MIB), AtomicBool::new(false));
    let tenant = cache.tenant("t").unwrap();
    fill(&tenant, 0..300_000, 1000);
    thread::scope(|scope| {
        for seed in 0..3 {
            let (tenant, done, mut random) = (&tenant, &done, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    let n = random.usize(..1 << 24);
                    request(tenant, n, if n % 500 == 0 { 50_000 } else { 500 + n % 1000 });
                }
            });
        }
        let resized = scope.spawn(|| {
            for budget in [100 * MIB, 8 * MIB, 300 * MIB, 2 * MIB, 40 * MIB] {
                cache.resize(budget).unwrap();
                assert!(cache.stats().bytes <= budget, "{:?}", cache.stats());
                eventually("the new budget is in use", || cache.stats().memory.payload > budget / 3);
            }
        });
        let resized = resized.join();
        done.store(true, Relaxed);
        resized.unwrap();
    });
    assert!(matches!(cache.resize(MIB), Err(Error::BudgetTooSmall { minimum, .. }) if minimum == 2 * MIB));
    audit(&cache);
}

#[test]
fn the_index_shrinks_with_its_entries() {
    let cache = cache(64 * MIB);
    let tenant = cache.tenant("t").unwrap();
    fill(&tenant, 0..500_000, 8);
    let full = cache.stats().memory;
    (1000..500_000).for_each(|n| assert!(tenant.remove(&key(n))));
    let left = cache.stats().memory;
    assert!(left.index * 50 < full.index && left.policy * 50 < full.policy, "{full:?} {left:?}");
    assert_eq!(present(&tenant, 0..1000), 1000);
    audit(&cache);
}

#[test]
fn a_write_after_clear_does_not_wait_for_all_the_debris() {
    let cache = cache(64 * MIB);
    let tenant = cache.tenant("t").unwrap();
    fill(&tenant, 0..800_000, 70);
    tenant.clear();
    fill(&tenant, 0..20_000, 2000);
    assert_eq!((present(&tenant, 0..20_000), tenant.stats().entries), (20_000, 20_000));
    audit(&cache);
}

#[test]
fn the_parts_of_memory_are_what_they_say() {
    let cache = cache(16 * MIB);
    let tenant = cache.tenant_with("t", TenantConfig::new()).unwrap();
    fill(&tenant, 0..1000, 101);
    fill(&tenant, 1000..1001, 100_000);
    audit(&cache);
    let memory = cache.stats().memory;
    assert_eq!((memory.payload, memory.headers), (1000 * 109 + 100_008, 1000 * 8 + 32));
    assert_eq!((memory.rounding, memory.pinned), (1000 * 3 + 102_400 - 100_040, 0));
    assert!(memory.index > 8000 && memory.policy > 0 && memory.holes > 0 && memory.bookkeeping > 0);
}

#[test]
fn compaction_comes_to_rest_however_many_slabs_are_in_use() {
    let cache = cache(256 * MIB);
    let tenant = cache.tenant("t").unwrap();
    fill(&tenant, 0..3000, 4000);
    // Each step frees about half a slab, and together they free more than a huge page.
    for first in (0..800).step_by(7) {
        (first..first + 7).for_each(|n| assert!(tenant.remove(&key(n))));
        cache.maintain();
        let at_rest = cache.stats().compacted_bytes;
        cache.maintain();
        assert_eq!(cache.stats().compacted_bytes, at_rest, "after {first} removals");
    }
}
