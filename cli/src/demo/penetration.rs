//! Penetration: requests for keys that the origin does not have pass straight through a cache.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall::{Cache, FilterConfig};

use super::origin::{Origin, Toll};
use super::{BUDGET, Defence};

/// The origin has the keys below this.
const ROWS: usize = 100_000;
const REQUESTS: usize = 2_000;
const SERVICE_TIME: Duration = Duration::from_micros(200);

/// No key is asked for twice, so remembering absences would not help.
pub const DEFENCE: Defence =
    Defence { trap: "Penetration: requests for absent keys", name: "Existence filter", measure };

fn measure(defended: bool) -> Result<Toll> {
    let tenant = Cache::new(BUDGET)?.tenant("main")?;
    if defended {
        let filter = tenant.start_filter(FilterConfig::new(ROWS, Duration::from_secs(3600)))?;
        (0..ROWS).for_each(|key| filter.add(&key.to_le_bytes()));
        filter.finish();
    }

    let origin = Origin::new(SERVICE_TIME);
    let mut waits = Vec::with_capacity(REQUESTS);
    for key in ROWS..ROWS + REQUESTS {
        let start = Instant::now();
        tenant.get_or_load_optional(&key.to_le_bytes(), || {
            origin.call();
            Ok::<_, Infallible>(None::<&str>)
        })?;
        waits.push(start.elapsed());
    }
    Ok(origin.toll(&waits))
}
