//! Keys and values that run the user's code.

use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use floodwall::{Boxed, Objects, TenantConfig, WeakTenant};

use crate::traffic::*;

/// Runs a closure when it is dropped.
struct OnDrop(Box<dyn Fn() + Send + Sync>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn counted(drops: &Arc<AtomicUsize>, then: impl Fn() + Send + Sync + 'static) -> OnDrop {
    let drops = Arc::clone(drops);
    OnDrop(Box::new(move || {
        drops.fetch_add(1, Relaxed);
        then();
    }))
}

#[test]
fn keys_with_the_same_hash_each_have_their_own_value() {
    #[derive(PartialEq, Eq)]
    struct Same(usize);
    impl Hash for Same {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }

    let cache = cache(16 * MIB);
    let tenant = cache.tenant_with("t", TenantConfig::objects(|_: &Same, _: &usize| 0)).unwrap();
    (0..3000).for_each(|n| tenant.insert(Same(n), n).unwrap());
    (0..3000).step_by(2).for_each(|n| assert!(tenant.remove(&Same(n))));
    assert!((0..3000).all(|n| tenant.get(&Same(n)).map(|found| *found) == (n % 2 == 1).then_some(n)));
    assert!(cache.stats().bytes < MIB);
    audit(&cache);
}

#[test]
fn a_destructor_may_use_the_cache_or_panic() {
    let (cache, drops) = (cache(MIB), Arc::default());
    let log = cache.tenant("log").unwrap();
    let tenant = cache.tenant_with("t", TenantConfig::objects(|_: &usize, _: &OnDrop| 500)).unwrap();
    thread::scope(|scope| {
        for first in [0, 10_000] {
            let (tenant, log, drops) = (&tenant, &log, &drops);
            scope.spawn(move || {
                for n in first..first + 10_000 {
                    let (own, log) = (tenant.downgrade(), log.downgrade());
                    let then = move || {
                        own.upgrade().inspect(|own| _ = (own.get(&n).is_some(), own.remove(&(n + 50_000))));
                        log.upgrade().inspect(|log| log.insert(key(n), value(n, n % 5000)).unwrap());
                        if n % 7 == 0 {
                            fail();
                        }
                    };
                    tenant.insert(n % 3000, counted(drops, then)).unwrap();
                }
            });
        }
    });
    drop((cache, tenant, log));
    eventually("every value is dropped", || drops.load(Relaxed) >= 20_000);
    assert_eq!(drops.load(Relaxed), 20_000);
}

#[test]
fn a_key_whose_hash_or_eq_panics_loses_nothing() {
    struct Touchy(u8);
    impl Hash for Touchy {
        fn hash<H: Hasher>(&self, _: &mut H) {
            (self.0 == 1).then(|| fail());
        }
    }
    impl PartialEq for Touchy {
        fn eq(&self, other: &Self) -> bool {
            (self.0 == 2 || other.0 == 2).then(|| fail());
            self.0 == other.0
        }
    }
    impl Eq for Touchy {}

    let (cache, drops) = (cache(MIB), Arc::default());
    let tenant = cache.tenant_with("t", TenantConfig::objects(|_: &Touchy, _: &OnDrop| 0)).unwrap();
    tenant.insert(Touchy(0), counted(&drops, || ())).unwrap();
    for bad in [1, 2] {
        assert!(
            catch_unwind(AssertUnwindSafe(|| tenant.insert(Touchy(bad), counted(&drops, || ())))).is_err()
        );
        assert!(catch_unwind(AssertUnwindSafe(|| tenant.get(&Touchy(bad)).is_some())).is_err());
        assert!(catch_unwind(AssertUnwindSafe(|| tenant.remove(&Touchy(bad)))).is_err());
    }
    assert_eq!(drops.load(Relaxed), 2);
    assert!(tenant.remove(&Touchy(0)));
    audit(&cache);
    assert_eq!(drops.load(Relaxed), 3);
}

#[test]
fn a_weak_handle_in_a_value_lets_the_cache_be_dropped() {
    struct Node(WeakTenant<Boxed<u8, Node>>, #[expect(dead_code)] OnDrop);

    let drops = Arc::default();
    let tenant = cache(MIB).tenant_with("t", TenantConfig::objects(|_: &u8, _: &Node| 0)).unwrap();
    tenant.insert(1, Node(tenant.downgrade(), counted(&drops, || ()))).unwrap();
    assert!(tenant.get(&1).unwrap().0.upgrade().unwrap().get(&1).is_some());
    let weak = tenant.downgrade();
    drop(tenant);
    assert_eq!(drops.load(Relaxed), 1);
    assert!(weak.upgrade().is_none());
}

#[test]
fn an_object_is_dropped_soon_after_its_last_reader_lets_go_in_an_idle_cache() {
    let drops = Arc::default();
    let tenant = Objects::with_max_entries(10);
    (0..2).for_each(|n| tenant.insert(n, counted(&drops, || ())).unwrap());
    let held = tenant.get(&0).unwrap();
    assert!(tenant.remove(&0) && tenant.remove(&1));
    eventually("the unread one is dropped", || drops.load(Relaxed) == 1);
    thread::scope(|scope| _ = scope.spawn(move || drop(held)));
    eventually("the other is dropped", || drops.load(Relaxed) == 2);
}

#[test]
fn an_owned_object_is_the_same_object_and_is_dropped_by_its_last_holder() {
    let drops = Arc::default();
    let tenant = Objects::with_max_entries(10);
    tenant.insert("key", counted(&drops, || ())).unwrap();
    let owned = tenant.get(&"key").unwrap().into_owned();
    assert!(std::ptr::eq(&*owned, &*tenant.get(&"key").unwrap()));
    drop(tenant);
    drop(owned.clone());
    assert_eq!(drops.load(Relaxed), 0);
    drop(owned);
    eventually("it is dropped", || drops.load(Relaxed) == 1);
}

#[test]
fn declared_heap_counts_against_the_budget() {
    let cache = cache(8 * MIB);
    let tenant = cache.tenant_with("t", TenantConfig::objects(|_: &usize, bytes: &usize| *bytes)).unwrap();
    (0..1000).for_each(|n| tenant.insert(n, 100 * KIB).unwrap());
    assert!((69..80).contains(&tenant.stats().entries), "{:?}", tenant.stats());
    assert!(tenant.insert(0, usize::MAX).is_err());
    audit(&cache);
}

#[test]
fn objects_keep_their_alignment_and_may_have_no_size() {
    #[repr(align(256))]
    struct Aligned(u8);

    let aligned = Objects::with_max_entries(10);
    (0..10u8).for_each(|n| aligned.insert(n, Aligned(n)).unwrap());
    assert!(
        (0..10)
            .all(|n| aligned.get(&n).is_some_and(|found| found.0 == n && (&raw const *found).is_aligned()))
    );
    let unit = Objects::with_max_entries(10);
    unit.insert((), ()).unwrap();
    assert!(unit.get(&()).is_some());
}

#[test]
fn tenants_of_different_types_do_not_get_each_others_boxes() {
    #[repr(align(128))]
    struct Wide([usize; 16]);

    let cache = cache(64 * MIB);
    let narrow = cache.tenant_with("narrow", TenantConfig::objects(|_: &usize, _: &usize| 0)).unwrap();
    let wide = cache.tenant_with("wide", TenantConfig::objects(|_: &usize, _: &Wide| 0)).unwrap();
    for n in 0..5000 {
        narrow.insert(n % 50, n).unwrap();
        wide.insert(n % 30, Wide([n; 16])).unwrap();
        let value = wide.get(&(n % 30)).unwrap();
        assert!(std::ptr::from_ref(&*value).is_aligned() && value.0 == [n; 16]);
        assert_eq!(*narrow.get(&(n % 50)).unwrap(), n);
    }
    audit(&cache);
}
