//! A stampede: many callers miss one key at once, and each asks the origin for it.

use std::convert::Infallible;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall::Cache;

use super::origin::{Origin, Toll};
use super::{BUDGET, Defence};

const THREADS: usize = 32;
const SERVICE_TIME: Duration = Duration::from_millis(15);

/// Without the defence, a caller does a `get`, and on a miss calls the origin and inserts.
pub const DEFENCE: Defence =
    Defence { trap: "Stampede: many threads miss one key", name: "Single flight", measure };

fn measure(defended: bool) -> Result<Toll> {
    let tenant = Cache::new(BUDGET)?.tenant("main")?;
    let origin = Origin::new(SERVICE_TIME);
    let load = || {
        origin.call();
        Ok::<_, Infallible>("row")
    };

    let gate = Barrier::new(THREADS);
    let request = || -> Result<Duration> {
        gate.wait();
        let start = Instant::now();
        if defended {
            tenant.get_or_load("hot", load)?;
        } else if tenant.get("hot").is_none() {
            tenant.insert("hot", load()?)?;
        }
        Ok(start.elapsed())
    };
    let waits: Result<Vec<_>> = thread::scope(|scope| {
        let callers = [(); THREADS].map(|()| scope.spawn(request));
        callers.into_iter().map(|caller| caller.join().expect("no caller panics")).collect()
    });
    Ok(origin.toll(&waits?))
}
