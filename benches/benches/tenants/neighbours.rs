//! Two tenants that compete for one budget.

use crate::{request, room};
use anyhow::Result;
use floodwall::{Cache, Tenant};
use floodwall_benches::table::{Table, percent};
use floodwall_benches::{MIB, cells, entry::pick, workload::zipf};

const BUDGET: usize = 32 * MIB;

fn share(tenant: &Tenant) -> String {
    percent(tenant.stats().bytes as f64 / BUDGET as f64)
}

/// A tenant whose working set is 60% of the budget, beside one that makes ten times its requests, all new.
pub fn quiet() -> Result<Table> {
    let (entries, bytes) = room(BUDGET)?;
    let keys = entries * (BUDGET as u64 * 6 / 10) / bytes as u64;
    let mut table = Table::new(
        format!("A quiet tenant of {keys} keys, 60% of 32 MiB. A pass is as many requests as it has keys"),
        [
            "Requests",
            "First to arrive",
            "Passes",
            "Hits alone",
            "Hits beside a scan",
            "Points lost",
            "Memory",
        ],
    );
    for (requests, skewed) in [("uniform", false), ("Zipf", true)] {
        let ids: Vec<u64> = match skewed {
            true => zipf(keys).take(35 * keys as usize).collect(),
            false => (0..35 * keys).map(|position| pick(position, keys)).collect(),
        };
        for first in ["quiet", "scanner"] {
            let (alone, cache) = (Cache::new(BUDGET)?.tenant("quiet")?, Cache::new(BUDGET)?);
            let (quiet, scanner) = (cache.tenant("quiet")?, cache.tenant("scanner")?);
            let mut new_ids = 0..;
            let mut scan =
                |count| new_ids.by_ref().take(count).try_for_each(|id| request(&scanner, id).map(drop));

            let mut spans = ids.chunks(5 * keys as usize);
            if first == "scanner" {
                scan(3 * entries as usize)?;
            } else {
                for &id in spans.next().unwrap_or_default() {
                    request(&alone, id)?;
                    request(&quiet, id)?;
                }
            }
            for (span, start) in spans.zip((1..30).step_by(5)) {
                let passes = format!("{start} to {}", start + 4);
                let mut hits = [0, 0];
                for &id in span {
                    hits[0] += u32::from(request(&alone, id)?);
                    hits[1] += u32::from(request(&quiet, id)?);
                    scan(10)?;
                }
                let [alone, beside] = hits.map(|hits| f64::from(hits) / span.len() as f64);
                let lost = format!("{:.2}", 100.0 * (alone - beside));
                table.row(cells![
                    requests,
                    first,
                    passes,
                    percent(alone),
                    percent(beside),
                    lost,
                    share(&quiet)
                ]);
            }
        }
    }
    Ok(table)
}

/// One tenant rereads 70% of what fits. The other rereads 5%, and scans with half its requests.
/// Half way through, they change places.
pub fn swap() -> Result<Table> {
    let (entries, _) = room(BUDGET)?;
    let cache = Cache::new(BUDGET)?;
    let tenants = [cache.tenant("a")?, cache.tenant("b")?];
    let mut table = Table::new(
        format!("Needs that swap, in 32 MiB. In a period, each tenant makes {} requests", 2 * entries),
        ["Period", "Needs 70%", "Memory of a", "Memory of b", "Hits of the one in need", "Hits of the other"],
    );
    for period in 0..12 {
        let needy = usize::from(period >= 6);
        let mut hits = [0, 0];
        for position in 2 * entries * period..2 * entries * (period + 1) {
            let modest_id = if position % 2 == 0 { pick(position, entries / 20) } else { entries + position };
            hits[0] += u32::from(request(&tenants[needy], pick(position, entries * 7 / 10))?);
            hits[1] += u32::from(request(&tenants[1 - needy], modest_id)?);
        }
        let [in_need, other] = hits.map(|hits| percent(f64::from(hits) / (2 * entries) as f64));
        table.row(cells![
            period + 1,
            ["a", "b"][needy],
            share(&tenants[0]),
            share(&tenants[1]),
            in_need,
            other
        ]);
    }
    Ok(table)
}
