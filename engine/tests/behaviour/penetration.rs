//! Keys that the origin does not have.

use std::thread;

use floodwall::{FilterConfig, LoadError, Tenant, TenantConfig};

use crate::traffic::*;

/// Whether a load of the key reaches the origin, which does not have it.
fn reaches_origin(tenant: &Tenant, n: usize) -> bool {
    let mut asked = false;
    tenant.get_or_load_optional(&key(n), || Answer::Ok(None::<&str>).inspect(|_| asked = true)).unwrap();
    asked
}

#[test]
fn an_absence_is_remembered_until_its_ttl_or_a_write() {
    let (clock, cache, tenant) = timed(TenantConfig::new().negative_ttl(SECOND));
    let writes: [&dyn Fn(); 4] = [
        &|| clock.advance(SECOND),
        &|| assert!(!tenant.remove(&key(1))),
        &|| tenant.announce(&key(1)),
        &|| tenant.clear(),
    ];
    for write in writes {
        assert!(reaches_origin(&tenant, 1) && !reaches_origin(&tenant, 1));
        assert!(
            tenant.get(&key(1)).is_none()
                && matches!(tenant.get_or_load(&key(1), unasked), Err(LoadError::Absent))
        );
        assert_eq!((tenant.stats().entries, tenant.stats().absences, tenant.iter().count()), (0, 1, 0));
        write();
    }
    assert!(reaches_origin(&tenant, 1) && tenant.insert_if_absent(key(1), "there").unwrap());
    assert_eq!(*tenant.get_or_load(&key(1), unasked).unwrap(), *b"there");
    audit(&cache);

    let forgetful = cache.tenant("forgetful").unwrap();
    assert!(reaches_origin(&forgetful, 1) && reaches_origin(&forgetful, 1));
}

#[test]
fn an_absent_object_has_a_key_and_no_value() {
    let (_, cache, tenant) =
        timed(TenantConfig::objects(|_: &String, _: &Vec<u8>| 0).negative_ttl(SECOND).max_entries(1));
    tenant.insert("real".to_owned(), vec![1]).unwrap();
    for n in (0..100).chain(0..100) {
        assert!(tenant.get_or_load_optional(&n.to_string(), || Answer::Ok(None)).unwrap().is_none());
    }
    assert!(tenant.get("real").is_some() && tenant.stats().loads.started == 100);
    audit(&cache);
}

#[test]
fn a_flood_of_absences_does_not_push_out_real_entries() {
    let (_, cache, tenant) = timed(TenantConfig::new().negative_ttl(MINUTE));
    fill(&tenant, 0..100_000, 200);
    let before = tenant.stats().entries;
    (1 << 20..(1 << 20) + 500_000).for_each(|n| assert!(reaches_origin(&tenant, n)));
    let stats = tenant.stats();
    assert!(stats.entries * 100 > before * 97 && stats.absences > 2500, "{before}: {stats:?}");
    audit(&cache);
}

#[test]
fn a_validator_refuses_a_key_before_any_load() {
    let (_, _, tenant) = timed(TenantConfig::new().validate_keys(<[u8]>::is_ascii));
    assert!(matches!(tenant.get_or_load("naïve", unasked), Err(LoadError::InvalidKey)));
    assert!(tenant.get_or_load("naive", || Answer::Ok("")).is_ok());
}

#[test]
fn a_filter_keeps_its_rate_at_four_times_its_size_and_denies_no_key_that_it_was_told_of() {
    let (_, cache, tenant) = timed(TenantConfig::new().max_entries(5000));
    let filter = tenant.start_filter(FilterConfig::new(50_000, 60 * MINUTE)).unwrap();
    (0..50_000).for_each(|n| filter.add(&key(n)));
    assert!(
        (1 << 30..(1 << 30) + 100).all(|n| reaches_origin(&tenant, n)),
        "it passes everything until it is built"
    );
    filter.finish();
    thread::scope(|scope| {
        scope.spawn(|| fill(&tenant, 50_000..125_000, 8));
        (125_000..200_000).for_each(|n| tenant.announce(&key(n)));
    });
    assert!(tenant.stats().bytes > 200_000 * 12 / 8 + 5000 * 24, "it is charged");

    let cached = present(&tenant, 0..200_000);
    let through = (1 << 30..(1 << 30) + 1_000_000).filter(|&n| reaches_origin(&tenant, n)).count();
    assert!(through <= 10_000, "{through}");
    assert_eq!(present(&tenant, 0..200_000), cached);
    assert_eq!((0..200_000).filter(|&n| reaches_origin(&tenant, n)).count(), 200_000 - cached);
    tenant.remove_filter();
    tenant.clear();
    audit(&cache);
    assert!(tenant.stats().bytes < 2 * KIB);
}

#[test]
fn a_rebuilt_filter_drops_deleted_rows_keeps_new_ones_and_lapses_with_age() {
    let (clock, cache, tenant) = timed(TenantConfig::new());
    let start = || tenant.start_filter(FilterConfig::new(100, MINUTE).false_positive_rate(1e-6)).unwrap();
    let first = start();
    [1, 2].iter().for_each(|&n| first.add(&key(n)));
    first.finish();

    let (second, abandoned) = (start(), start());
    second.add(&key(1));
    tenant.announce(&key(3));
    assert_eq!([1, 2, 3, 4].map(|n| reaches_origin(&tenant, n)), [true, true, true, false]);
    second.finish();
    drop(abandoned);
    assert_eq!([1, 2, 3, 4].map(|n| reaches_origin(&tenant, n)), [true, false, true, false]);
    clock.advance(MINUTE);
    assert!(reaches_origin(&tenant, 4));

    assert!(tenant.start_filter(FilterConfig::new(100, MINUTE).false_positive_rate(0.0)).is_err());
    assert!(tenant.start_filter(FilterConfig::new(1 << 30, MINUTE)).is_err());
    audit(&cache);
}
