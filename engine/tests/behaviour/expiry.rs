//! Entries that end.

use std::thread;
use std::time::{Duration, Instant};

use floodwall::{EntryOptions, TenantConfig};

use crate::traffic::*;

#[test]
fn each_kind_of_ttl_ends_on_its_millisecond() {
    let by_length = |_: &[u8], value: &[u8]| (value.len() > 5).then(|| value.len() as u32 * SECOND);
    let (clock, cache, tenant) = timed(TenantConfig::new().ttl(MINUTE).ttl_jitter(0.0).ttl_from(by_length));
    tenant.insert_with_ttl("own", "longer value", 3 * MILLISECOND).unwrap();
    tenant.insert("computed", "7 bytes").unwrap();
    tenant.insert("tenant's", "").unwrap();
    tenant.insert_with_ttl("endless", "", Duration::MAX).unwrap();
    for (key, ttl) in [("own", 3 * MILLISECOND), ("computed", 7 * SECOND), ("tenant's", MINUTE)] {
        clock.advance(ttl - MILLISECOND - clock.elapsed());
        assert_eq!((tenant.time_left(key), tenant.get(key).is_some()), (Some(MILLISECOND), true));
        clock.advance(MILLISECOND);
        assert!(tenant.time_left(key).is_none() && tenant.get(key).is_none() && !tenant.contains(key));
    }
    clock.advance(Duration::MAX);
    assert_eq!(tenant.time_left("endless"), Some(Duration::MAX));
    audit(&cache);
    assert_eq!(tenant.stats().entries, 1);
}

#[test]
fn the_system_clock_never_serves_past_a_deadline() {
    let tenant = cache(MIB).tenant("t").unwrap();
    let deadline = Instant::now() + 30 * MILLISECOND;
    tenant.insert_with("soon", "", &EntryOptions::new().deadline(deadline)).unwrap();
    tenant.insert_with_ttl("later", "", 60 * MINUTE).unwrap();
    while let (asked, Some(_)) = (Instant::now(), tenant.get("soon")) {
        assert!(asked < deadline + MILLISECOND);
    }
    assert!((59 * MINUTE..=60 * MINUTE).contains(&tenant.time_left("later").unwrap()));
    eventually("it is reaped", || tenant.stats().entries == 1);
}

#[test]
fn jitter_spreads_the_reloads_of_keys_that_were_warmed_together() {
    for (config, busiest_percent) in
        [(TenantConfig::new(), 10..=12), (TenantConfig::new().ttl_jitter(0.0), 100..=100)]
    {
        let (_, _, tenant) = timed(config.ttl(100 * SECOND));
        fill(&tenant, 0..100_000, 8);
        let mut per_hundredth = [0; 101];
        (0..100_000).for_each(|n| {
            per_hundredth[tenant.time_left(&key(n)).unwrap().as_millis().div_ceil(1000) as usize] += 1
        });
        assert!(busiest_percent.contains(&(per_hundredth.iter().max().unwrap() / 1000)), "{per_hundredth:?}");
        assert_eq!(per_hundredth[..90], [0; 90]);
    }
}

#[test]
fn an_entry_with_an_idle_timeout_lives_while_it_is_read() {
    let (clock, cache, tenant) = timed(TenantConfig::objects(|_: &u8, _: &u8| 0).idle_timeout(MINUTE));
    (0..3).for_each(|n| tenant.insert(n, n).unwrap());
    for _ in 0..10 {
        clock.advance(MINUTE - MILLISECOND);
        cache.maintain();
        assert!(
            tenant.get(&0).is_some()
                && tenant.get_or_load(&1, || Answer::Ok(9)).is_ok_and(|value| *value == 1)
        );
        tenant.peek(&2);
    }
    assert_eq!(tenant.stats().entries, 2);
    clock.advance(MINUTE);
    assert!(tenant.get(&0).is_none());
    audit(&cache);
    assert_eq!(tenant.stats().entries, 0);
}

#[test]
fn expired_entries_go_before_live_ones_even_another_tenants() {
    let (clock, cache, expiring) = timed(TenantConfig::new());
    let lasting = cache.tenant("lasting").unwrap();
    for n in 0..25_000 {
        expiring
            .insert_with_ttl(key(n), value(n, 200), if n % 5 == 0 { 60 * MINUTE } else { MINUTE })
            .unwrap();
        fill(&lasting, n..n + 1, 200);
    }
    clock.advance(MINUTE);
    fill(&lasting, 25_000..50_000, 200);
    assert_eq!(
        (present(&lasting, 0..50_000), present(&expiring, 0..25_000), cache.stats().evictions),
        (50_000, 5000, 0)
    );

    let bounded = cache.tenant_with("bounded", TenantConfig::new().max_entries(2000)).unwrap();
    (0..2000).for_each(|n| {
        bounded.insert_with_ttl(key(n), "", if n < 1000 { 60 * MINUTE } else { SECOND }).unwrap()
    });
    clock.advance(SECOND);
    fill(&bounded, 2000..3000, 0);
    assert_eq!(present(&bounded, 0..3000), 2000);
    audit(&cache);
}

#[test]
fn memory_is_released_when_everything_expires_and_no_call_is_made() {
    let (clock, cache, tenant) = timed(TenantConfig::new().ttl(MINUTE));
    fill(&tenant, 0..100_000, 100);
    clock.advance(MINUTE);
    eventually("it is all given back", || cache.stats().bytes < 8 * KIB);
    assert_eq!(tenant.stats().entries, 0);
}

#[test]
fn an_overwrite_survives_the_expiry_of_what_it_replaces() {
    let (clock, cache, tenant) = timed(TenantConfig::new());
    for _ in 0..30 {
        (0..2000).for_each(|n| tenant.insert_with_ttl(key(n), "old", SECOND).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| {
                clock.advance(SECOND);
                cache.maintain();
            });
            (0..2000).for_each(|n| tenant.insert_with_ttl(key(n), "new", MINUTE).unwrap());
        });
        assert!((0..2000).all(|n| *tenant.get(&key(n)).unwrap() == *b"new"));
    }
    audit(&cache);
}

#[test]
fn deadlines_survive_compaction_and_new_tables() {
    let (clock, cache, tenant) = timed(TenantConfig::new());
    (0..20_000)
        .for_each(|n| tenant.insert_with_ttl(key(n), value(n, 100), (1 + n as u32 % 100) * SECOND).unwrap());
    for second in 1..=100 {
        clock.advance(SECOND);
        cache.maintain();
        assert_eq!(tenant.stats().entries, 20_000 - 200 * second);
    }
    assert!(cache.stats().compacted_bytes > 0);
    audit(&cache);
}
