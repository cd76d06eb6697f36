//! An avalanche: keys that were warmed together expire together, and their reloads swamp the origin.
//!
//! Minutes must pass, so the clock is manual and the origin is a model of a queue.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use floodwall::{Cache, ManualClock, TenantConfig};

use super::origin::Toll;
use super::{BUDGET, Defence};

/// Each key is read once a second.
const KEYS: u32 = 10_000;
const TTL: Duration = Duration::from_secs(300);

/// The traffic starts before the first key can expire, and ends after the last has.
const TRAFFIC_START: Duration = Duration::from_secs(265);
const TRAFFIC_SECONDS: usize = 40;

/// The origin answers one call at a time.
const SERVICE_TIME: Duration = Duration::from_millis(1);

/// Jitter saves no reloads, but spreads them, so the toll is that of the busiest second.
pub const DEFENCE: Defence = Defence {
    trap: "Avalanche: keys warmed together expire",
    name: "TTL jitter, busiest second (modelled)",
    measure,
};

fn measure(defended: bool) -> Result<Toll> {
    let clock = ManualClock::new();
    let config = TenantConfig::new().ttl(TTL).early_refresh(0.0);
    let config = if defended { config } else { config.ttl_jitter(0.0) };
    let cache = Cache::builder(BUDGET).clock(clock.clone()).build()?;
    let tenant = cache.tenant_with("main", config)?;
    for key in 0..KEYS {
        tenant.insert(key.to_le_bytes(), "row")?;
    }
    clock.advance(TRAFFIC_START);

    let mut queue_ends = Duration::ZERO;
    let mut busiest = Toll::default();
    for _ in 0..TRAFFIC_SECONDS {
        let (mut calls, mut waited) = (0, Duration::ZERO);
        for key in 0..KEYS {
            tenant.get_or_load(&key.to_le_bytes(), || {
                let now = clock.elapsed();
                queue_ends = queue_ends.max(now) + SERVICE_TIME;
                calls += 1;
                waited += queue_ends - now;
                Ok::<_, Infallible>("row")
            })?;
            clock.advance(Duration::from_secs(1) / KEYS);
        }
        if calls > busiest.calls {
            busiest = Toll { calls, mean_wait: waited / KEYS };
        }
    }
    Ok(busiest)
}
