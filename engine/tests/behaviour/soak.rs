//! Everything at once, checked against the promise that no read is outdated.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use floodwall::{Cache, Entry, EntryOptions, ManualClock, Tenant, TenantConfig};

use crate::traffic::*;

const KEYS: usize = 3000;

/// A row of the origin.
#[derive(Default)]
struct Row {
    version: AtomicUsize,
    /// The newest version that the cache has been told of. No later read may see an older one.
    announced: AtomicUsize,
    writer: Mutex<()>,
}

impl Row {
    /// Its version, followed by bytes that depend on it.
    fn read(&self, n: usize) -> Vec<u8> {
        let version = self.version.load(SeqCst);
        [
            &key(version)[..],
            &value(n + version, if n.is_multiple_of(200) { 30_000 } else { (n + version * 50) % 900 }),
        ]
        .concat()
    }
}

fn tags(n: usize) -> EntryOptions {
    EntryOptions::new().tag(key(n % 500))
}

fn read(tenant: &Tenant, row: &Row, n: usize, random: &mut fastrand::Rng) {
    let least = row.announced.load(SeqCst);
    let found = match (tenant.entry(&key(n)), random.u8(..20)) {
        (Ok(Entry::Hit(found)), _) => Some(found),
        (Ok(Entry::Miss(guard)), 0) => guard.fail("down").ok(),
        (Ok(Entry::Miss(_)), 1) | (Ok(Entry::Absent) | Err(_), _) => tenant.get(&key(n)),
        (Ok(Entry::Miss(guard)), _) => guard.fill_with(row.read(n), &tags(n)).ok(),
    };
    if let Some((version, rest)) = found.as_ref().and_then(|found| found.split_first_chunk()) {
        let version = usize::from_le_bytes(*version);
        assert!(
            version >= least && *rest == value(n + version, rest.len()),
            "version {version}, after {least}"
        );
    }
}

fn write(tenant: &Tenant, row: &Row, n: usize, random: &mut fastrand::Rng) {
    let _turn = row.writer.lock().unwrap();
    let version = row.version.fetch_add(1, SeqCst) + 1;
    match random.u32(..3000) {
        0 => tenant.clear(),
        1 => tenant.retain(|found, _| *found != key(n)),
        2..300 => tenant.invalidate_tag(key(n % 500)),
        300..1000 => _ = tenant.remove(&key(n)),
        _ => tenant.insert_with(key(n), row.read(n), &tags(n)).unwrap(),
    }
    row.announced.store(version, SeqCst);
}

#[test]
fn no_read_is_outdated_under_loads_invalidations_expiry_and_resizes() {
    let clock = ManualClock::new();
    let cache = Cache::builder(2 * MIB).clock(clock.clone()).build().unwrap();
    let configs = [
        TenantConfig::new().reserved(200 * KIB),
        TenantConfig::new()
            .ttl(MINUTE)
            .stale_while_revalidate(MINUTE)
            .max_concurrent_loads(3)
            .max_entries(1500),
        TenantConfig::new()
            .idle_timeout(MINUTE)
            .refresh_after(SECOND)
            .stale_if_error(MINUTE)
            .on_removal(|_, _, _| ()),
    ];
    let rows = || (0..KEYS).map(|_| Row::default()).collect::<Vec<_>>();
    let tenants: Vec<_> = ["a", "b", "c"]
        .into_iter()
        .zip(configs)
        .map(|(name, config)| (cache.tenant_with(name, config).unwrap(), rows()))
        .collect();
    let run = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..40_000 {
            // Half the requests are for a few keys, so that calls on one key overlap.
            let ((tenant, rows), keys) = (&tenants[random.usize(..3)], if random.bool() { 4 } else { KEYS });
            let n = random.usize(..keys);
            match random.u32(..10_000) {
                0 => cache.resize(random.usize(MIB..4 * MIB)).unwrap(),
                1 => cache.maintain(),
                2..30 => clock.advance(SECOND),
                30..2500 => write(tenant, &rows[n], n, &mut random),
                _ => read(tenant, &rows[n], n, &mut random),
            }
        }
    };
    thread::scope(|scope| (0..16).for_each(|seed| _ = scope.spawn(move || run(seed))));
    let stats = cache.stats();
    assert!(stats.hits > 100_000 && stats.evictions > 0 && stats.loads.served_stale > 0, "{stats:?}");
    audit(&cache);
}
