//! `floodwall replay`: runs traces through one cache, each as a tenant.

mod options;
mod report;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use floodwall::{Cache, Tenant};

pub use self::options::Options;
use self::report::Report;
use crate::layout::size;
use crate::trace::{Source, Trace};

/// Replays the traces to their ends, starting from an empty cache.
pub fn run(options: &Options) -> Result<Report<'_>> {
    let Options { traces, value_size, .. } = options;
    let budget = options.budget();
    let from_stdin = traces.iter().filter(|&source| *source == Source::Stdin).count();
    ensure!(from_stdin <= 1, "standard input can be read only once, but - is given {from_stdin} times");
    ensure!(
        *value_size < budget,
        "values of {} do not fit a budget of {}; lower --value-size or raise --memory",
        size(*value_size),
        size(budget)
    );

    let cache = Cache::new(budget).context("cannot create the cache")?;
    // Tenants are named by position, since one file may be given twice.
    let tenants = (0..traces.len())
        .map(|position| cache.tenant_with(&position.to_string(), options.tenant_config()))
        .collect::<Result<Vec<Tenant>, _>>()?;
    let streams = (traces.iter().zip(&tenants))
        .map(|(source, tenant)| Ok((Trace::open(source, options.whole_lines)?, tenant)))
        .collect::<Result<_>>()?;

    let start = Instant::now();
    interleave(streams, &vec![0; *value_size])?;
    let elapsed = start.elapsed();

    let cache = cache.stats();
    ensure!(
        options.memory.is_some() || cache.bytes < budget / 10 * 9,
        "the entries filled the {} set aside for them, so --entries was not the limit; give --memory too",
        size(budget)
    );
    Ok(Report { options, tenants: tenants.iter().map(Tenant::stats).collect(), cache, elapsed })
}

/// Takes one request from each trace in turn, until all have ended.
fn interleave(mut streams: Vec<(Trace<'_>, &Tenant)>, value: &[u8]) -> Result<()> {
    let mut turn = 0;
    while let Some((trace, tenant)) = streams.get_mut(turn) {
        let running = trace.next_request(|key| {
            if tenant.get(key).is_none() {
                tenant.insert(key, value)?;
            }
            Ok(())
        })?;
        if running {
            turn += 1;
        } else {
            streams.remove(turn);
        }
        if turn == streams.len() {
            turn = 0;
        }
    }
    Ok(())
}
