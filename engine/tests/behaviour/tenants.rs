//! Tenants that share one budget.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use floodwall::limits::{MAX_NAME_LEN, MAX_TENANTS};
use floodwall::{Boxed, Bytes, Cache, Error, Objects, Tenant, TenantConfig};

use crate::traffic::*;

/// Entries of this value take 256 bytes, and about 20 more in the index.
const LEN: usize = 240;

/// The hit ratio, in its second half, of a run of uniform requests among `keys`.
fn hit_ratio(tenant: &Tenant, keys: usize, requests: usize, mut between: impl FnMut()) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let mut hit = || {
        between();
        request(tenant, random.usize(..keys), LEN)
    };
    (0..requests).filter(|&n| hit() && n >= requests / 2).count() as f64 / (requests / 2) as f64
}

#[test]
fn a_scan_at_ten_times_the_rate_takes_nothing_that_a_quiet_tenant_uses() {
    let cache = cache(8 * MIB);
    let (quiet, loud) = (cache.tenant("quiet").unwrap(), cache.tenant("loud").unwrap());
    fill(&loud, 0..100_000, LEN);
    let mut scan = 100_000..;
    let ratio = hit_ratio(&quiet, 8 * MIB * 6 / 10 / 276, 300_000, || {
        scan.by_ref().take(10).for_each(|n| loud.insert(key(n), [0; LEN]).unwrap());
    });
    assert!(ratio > 0.98, "{ratio}");
    assert!(loud.stats().bytes > 8 * MIB / 5, "the scan keeps its floor");
    audit(&cache);
}

#[test]
fn memory_follows_when_needs_swap() {
    let cache = cache(8 * MIB);
    let tenants = ["a", "b"].map(|name| cache.tenant(name).unwrap());
    for [big, small] in [[&tenants[0], &tenants[1]], [&tenants[1], &tenants[0]]] {
        let mut n = 0;
        let ratio = hit_ratio(big, 19_000, 400_000, || {
            n += 1;
            request(small, n % 1000, LEN);
        });
        assert!(ratio > 0.97, "{ratio}: {:?}", cache.tenants());
    }
}

#[test]
fn weights_set_the_floors() {
    let cache = cache(16 * MIB);
    let greedy = cache.tenant("greedy").unwrap();
    let scans = [("light", 1), ("heavy", 6)]
        .map(|(name, weight)| cache.tenant_with(name, TenantConfig::new().weight(weight)).unwrap());
    let mut n = 0;
    hit_ratio(&greedy, 80_000, 400_000, || {
        n += 1;
        scans.iter().for_each(|scan| scan.insert(key(n), [0; LEN]).unwrap());
    });
    let [light, heavy] = scans.map(|scan| scan.stats().bytes as f64 / MIB as f64);
    assert!((0.85..1.1).contains(&light) && (5.3..6.3).contains(&heavy), "{light} {heavy}");
}

#[test]
fn a_tenant_within_its_reservation_loses_nothing_even_to_one_that_came_first() {
    let cache = cache(16 * MIB);
    let (first, done) =
        (cache.tenant_with("first", TenantConfig::new().weight(1000)).unwrap(), AtomicBool::new(false));
    let bytes = cache.tenant_with("bytes", TenantConfig::new().reserved(7 * MIB)).unwrap();
    let objects = cache
        .tenant_with("objects", TenantConfig::objects(|_: &usize, _: &()| 200).reserved(6 * MIB))
        .unwrap();
    fill(&first, 0..100_000, LEN);
    assert!(first.stats().bytes > 14 * MIB, "unused reservations are lent");

    thread::scope(|scope| {
        for seed in 0..2 {
            let (first, done, mut random) = (&first, &done, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for n in (0..).take_while(|&n| n < 100_000 || !done.load(Relaxed)) {
                    request(
                        first,
                        random.usize(..30_000),
                        if n % 1000 == 0 { 300_000 } else { 20 + n / 50 % 2000 },
                    );
                }
            });
        }
        let filled = scope.spawn(|| {
            fill(&bytes, 0..24_000, LEN);
            (0..20_000).for_each(|n| objects.insert(n, ()).unwrap());
        });
        let filled = filled.join();
        done.store(true, Relaxed);
        filled.unwrap();
    });
    assert_eq!((bytes.stats().entries, objects.stats().entries), (24_000, 20_000), "{:?}", cache.tenants());
    audit(&cache);
}

#[test]
fn reservations_past_the_budget_are_refused_with_the_figures() {
    let cache = cache(8 * MIB);
    let reserve = |name, bytes| cache.tenant_with(name, TenantConfig::new().reserved(bytes)).map(drop);
    reserve("a", 5 * MIB).unwrap();
    let message = reserve("b", 4 * MIB).unwrap_err().to_string();
    assert!(["8388608", "4194304", "5242880"].iter().all(|figure| message.contains(figure)), "{message}");
    assert!(cache.find_tenant::<Bytes>("b").unwrap().is_none());
    assert!(matches!(cache.resize(4 * MIB), Err(Error::Overbooked { .. })));

    reserve("a", 4 * MIB).unwrap();
    reserve("b", 4 * MIB).unwrap();
    assert!(reserve("a", 5 * MIB).is_err());
    assert!(cache.remove_tenant("b"));
    reserve("a", 8 * MIB).unwrap();
}

#[test]
fn a_write_that_reservations_leave_no_room_for_evicts_nothing() {
    let cache = cache(8 * MIB);
    fill(&cache.tenant_with("a", TenantConfig::new().reserved(6 * MIB)).unwrap(), 0..20_000, LEN);
    let other = cache.tenant("b").unwrap();
    fill(&other, 0..1000, LEN);
    assert!(matches!(other.insert("big", vec![0; 3 * MIB]), Err(Error::NoRoom { .. })));
    assert_eq!(cache.stats().evictions, 0);
}

#[test]
fn no_tenant_is_ever_charged_more_than_its_limit() {
    for limit in [4 * KIB, 100 * KIB, 3 * MIB] {
        let cache = cache(16 * MIB);
        let tenant = cache.tenant_with("t", TenantConfig::new().limit(limit)).unwrap();
        let write = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for n in 0..10_000 {
                let len = if n % 500 == 0 { random.usize(..limit / 2) } else { random.usize(..1 + n / 10) };
                tenant.insert(key(random.usize(..50_000)), vec![0; len]).unwrap();
                assert!(n % 16 != 0 || tenant.stats().bytes <= limit);
            }
        };
        thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || write(seed))));
        fill(&tenant, 0..50_000, 100);
        assert!((limit * 9 / 10..=limit).contains(&tenant.stats().bytes), "{:?}", tenant.stats());
        audit(&cache);
    }
}

#[test]
fn settings_change_while_the_tenant_is_in_use() {
    let cache = cache(16 * MIB);
    let tenant = cache.tenant("t").unwrap();
    fill(&tenant, 0..20_000, LEN);
    cache.tenant_with("t", TenantConfig::new().max_entries(15_000)).unwrap();
    assert_eq!(tenant.stats().entries, 15_000);
    cache.tenant_with("t", TenantConfig::new().limit(MIB)).unwrap();
    assert!((MIB * 8 / 10..=MIB).contains(&tenant.stats().bytes), "{:?}", tenant.stats());
    cache.tenant_with("t", TenantConfig::new()).unwrap();
    fill(&tenant, 0..30_000, LEN);
    assert_eq!(tenant.stats().entries, 30_000);

    for bad in [
        TenantConfig::new().weight(0),
        TenantConfig::new().limit(10),
        TenantConfig::new().limit(MIB).reserved(2 * MIB),
    ] {
        assert!(cache.tenant_with("t", bad).is_err());
    }
    assert_eq!(tenant.stats().entries, 30_000);
    audit(&cache);
}

#[test]
fn a_tenant_has_one_storage() {
    let cache = cache(MIB);
    let config = || TenantConfig::objects(|_: &u64, _: &String| 0).max_entries(1);
    let names: Objects<u64, String> = cache.tenant_with("names", config()).unwrap();
    names.insert(1, "one".into()).unwrap();
    assert!(cache.find_tenant::<Boxed<u64, String>>("names").unwrap().unwrap().get(&1).is_some());
    let message = cache.tenant("names").unwrap_err().to_string();
    assert!(message.contains("u64") && message.contains("Bytes"), "{message}");
    assert!(cache.find_tenant::<Boxed<u32, String>>("names").is_err());
    assert!(cache.tenant_with("names", TenantConfig::new().max_entries(0)).is_err());
    assert!(names.get(&1).is_some());
}

#[test]
fn no_choice_of_names_and_keys_reaches_another_tenants_entry() {
    let cache = cache(4 * MIB);
    let texts = ["", "a", "ab", "a:b", "a\0", "\0", "A", ":", "b"];
    for name in texts {
        texts
            .iter()
            .for_each(|key| cache.tenant(name).unwrap().insert(key, format!("{name:?}{key:?}")).unwrap());
    }
    for name in texts {
        let tenant = cache.tenant(name).unwrap();
        assert!(texts.iter().all(|key| *tenant.get(key).unwrap() == *format!("{name:?}{key:?}").as_bytes()));
    }
    // A new tenant takes over the id of a removed one, while that one's entries await freeing.
    assert!(cache.remove_tenant("a"));
    assert!(texts.iter().all(|key| cache.tenant("new").unwrap().get(key).is_none()));
}

#[test]
fn a_removed_tenants_handles_miss_and_refuse_writes() {
    let cache = cache(16 * MIB);
    let old = cache.tenant("t").unwrap();
    fill(&old, 0..20_000, LEN);
    assert!(cache.remove_tenant("t") && !cache.remove_tenant("t"));
    let new = cache.tenant("t").unwrap();
    new.insert("key", "new").unwrap();
    assert!(matches!(old.insert("key", "old"), Err(Error::TenantRemoved)));
    assert!(old.get("key").is_none() && old.get(&key(0)).is_none() && old.downgrade().upgrade().is_none());
    drop(old);
    eventually("the memory follows", || cache.stats().bytes < 100 * KIB);
    audit(&cache);
}

#[test]
fn an_empty_tenant_with_no_settings_and_no_handles_is_forgotten() {
    let cache = cache(4 * MIB);
    let held = cache.tenant("held").unwrap();
    cache.tenant_with("configured", TenantConfig::new()).unwrap();
    cache.tenant("filled").unwrap().insert("key", "value").unwrap();
    cache.tenant("emptied").unwrap().insert("key", "value").unwrap();
    cache.tenant("emptied").unwrap().remove("key");
    // Far more names than the budget has room for, as requests might bring.
    (0..30_000).for_each(|n| assert!(cache.tenant(&n.to_string()).unwrap().get("key").is_none()));
    let names = || cache.tenants().into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    eventually("the rest are forgotten", || names() == ["configured", "filled", "held"]);
    drop(held);
    eventually("it is forgotten too", || names() == ["configured", "filled"]);
    assert_eq!(cache.stats().misses, 30_000);
}

#[test]
fn forgetting_never_loses_a_write() {
    let (cache, done) = (cache(MIB), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                cache.maintain();
            }
        });
        let kept = (0..30_000).all(|_| {
            cache.tenant("t").unwrap().insert("key", "").is_ok() && cache.tenant("t").unwrap().remove("key")
        });
        done.store(true, Relaxed);
        assert!(kept);
    });
}

#[test]
fn the_number_of_tenants_and_their_names_are_limited() {
    let create_all = |cache: &Cache| {
        (0..).map_while(|n: usize| cache.tenant_with(&n.to_string(), TenantConfig::new()).ok()).count()
    };
    let large = cache(1024 * MIB);
    assert_eq!(create_all(&large), MAX_TENANTS);
    assert!(large.stats().bytes / MAX_TENANTS <= KIB, "{:?}", large.stats());

    let small = cache(MIB);
    assert!((500..700).contains(&create_all(&small)));
    assert!(matches!(small.tenant("another"), Err(Error::TooManyTenants { .. })));
    assert!(matches!(small.tenant(&"x".repeat(MAX_NAME_LEN + 1)), Err(Error::NameTooLong { .. })));
    (0..5000).for_each(|n| fill(&small.tenant(&(n % 400).to_string()).unwrap(), n..n + 1, LEN));
    audit(&small);
}

#[test]
fn a_thrashing_tenant_shows_what_more_memory_would_buy() {
    let cache = cache(64 * MIB);
    let run = |name: &str, limit: usize, keys: usize| {
        let tenant = cache.tenant_with(name, TenantConfig::new().limit(limit)).unwrap();
        hit_ratio(&tenant, keys, 400_000, || ());
        tenant.stats()
    };
    let (thrashing, scanning) = (run("thrashing", 2 * MIB, 15_000), run("scanning", 2 * MIB, usize::MAX));
    assert!(scanning.avoidable_misses < scanning.misses / 1000);
    let saved = thrashing.misses - run("larger", 2 * MIB + thrashing.avoidable_with_bytes, 15_000).misses;
    let ratio = thrashing.avoidable_misses as f64 / saved as f64;
    assert!((0.6..1.4).contains(&ratio), "{saved} were saved: {thrashing:?}");
}

#[test]
fn a_write_returns_however_little_room_reservations_leave() {
    let cache = cache(MIB);
    let (small, big) = (
        cache.tenant("small").unwrap(),
        cache.tenant_with("big", TenantConfig::new().reserved(MIB)).unwrap(),
    );
    fill(&big, 0..10_000, LEN);
    let mut stored = 0;
    for n in 0..10_000 {
        if big.remove(&key(n)) && stored < 3 {
            cache.maintain();
            for len in (0..3000).step_by(24) {
                stored += usize::from(small.insert("key", vec![0; len]).is_ok() && len > 2900);
                small.clear();
            }
        }
    }
    assert!(stored >= 3);
}
