//! What a replay measured.

use std::fmt;
use std::time::Duration;

use floodwall::{CacheStats, TenantStats};
use thousands::Separable;

use super::Options;
use crate::layout::{percent, size, table};

/// The state of the cache at the end of a replay.
pub struct Report<'a> {
    /// What was asked for.
    pub options: &'a Options,
    /// One for each trace, in order.
    pub tenants: Vec<TenantStats>,
    /// The whole cache.
    pub cache: CacheStats,
    /// Includes reading and decompressing the traces.
    pub elapsed: Duration,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { options, tenants, cache, elapsed } = self;

        let mut rows =
            vec![["Trace", "Requests", "Hits", "Hit ratio", "Entries", "Memory"].map(String::from)];
        for (trace, tenant) in options.traces.iter().zip(tenants) {
            rows.push(row(trace, tenant.hits, tenant.misses, tenant.entries, tenant.bytes));
        }
        if tenants.len() > 1 {
            let charged = tenants.iter().map(|tenant| tenant.bytes).sum();
            rows.push(row("Total", cache.hits, cache.misses, cache.entries, charged));
        }
        writeln!(f, "{}\n", table(rows))?;

        write!(f, "Memory  {}", size(cache.bytes))?;
        if let Some(budget) = options.memory {
            write!(f, " of {}", size(budget))?;
        }
        let (payload, value) = (size(cache.memory.payload), size(options.value_size));
        writeln!(f, " in all, with {payload} in keys and values ({value} a value)")?;

        let seconds = elapsed.as_secs_f64();
        let rate = ((cache.hits + cache.misses) as f64 / seconds) as u64;
        write!(f, "Speed   {} requests a second, over {seconds:.3} s", rate.separate_with_commas())
    }
}

fn row(label: impl ToString, hits: u64, misses: u64, entries: usize, bytes: usize) -> [String; 6] {
    let requests = hits + misses;
    [
        label.to_string(),
        requests.separate_with_commas(),
        hits.separate_with_commas(),
        percent(hits as f64 / requests as f64, 2),
        entries.separate_with_commas(),
        size(bytes),
    ]
}
