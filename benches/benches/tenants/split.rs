//! Traces as tenants of one cache, against the best division of its memory that hindsight finds.

use crate::{request, room};
use anyhow::{Context, Error, Result};
use bytesize::ByteSize;
use floodwall::{Cache, TenantConfig};
use floodwall_benches::{cells, data::Folder, table::Table};
use rayon::prelude::*;

pub const SETS: [&str; 5] = [
    "oltp+p3+w106+orm-busy:64MiB",
    "p3+p6:48MiB",
    "orm-busy+p6+shift:24MiB",
    "oltp+web12+sprite+multi3:4MiB",
    "loop+corda+oltp:2MiB",
];

/// The search divides memory in parts, this many to an equal share.
const EQUAL: usize = 8;

/// The fewest parts that a tenant may get.
const FLOOR: usize = EQUAL / 2;

/// Some traces, and the budget that they share.
#[derive(Clone)]
pub struct Set {
    traces: String,
    budget: ByteSize,
}

impl std::str::FromStr for Set {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (traces, budget) = text.split_once(':').context("a set is written TRACE+TRACE:BUDGET")?;
        Ok(Self { traces: traces.to_owned(), budget: budget.parse().map_err(Error::msg)? })
    }
}

pub fn compare(folder: &Folder, sets: &[Set]) -> Result<Table> {
    let mut table = Table::new(
        "Misses in percent, with traces as tenants of one cache",
        [
            "Traces",
            "Budget",
            "No settings",
            "Equal shares",
            "Best split",
            "Behind best",
            "Best split's shares",
        ],
    );
    for set in sets {
        let traces = set.traces.split('+').map(|name| folder.trace(name)).collect::<Result<Vec<_>>>()?;
        let traces: Vec<&[u32]> = traces.iter().map(Vec::as_slice).collect();
        let budget = set.budget.as_u64() as usize;
        let parts = EQUAL * traces.len();
        // The parts add up to what tenants can be charged, which is a little under the budget.
        let part = room(budget)?.1 / parts;

        let most = parts - FLOOR * (traces.len() - 1);
        let curve =
            |trace| (FLOOR..=most).into_par_iter().map(|n| misses(budget, &[trace], &[n * part])).collect();
        let best = best_split(&traces.iter().copied().map(curve).collect::<Result<Vec<_>>>()?, parts);

        // Each split runs afresh in one cache, so that the search's luck is not credited to it.
        let requests: usize = traces.iter().map(|trace| trace.len()).sum();
        let run = |split: &[usize]| -> Result<f64> {
            let limits: Vec<usize> = split.iter().map(|n| n * part).collect();
            Ok(100.0 * misses(budget, &traces, &limits)? as f64 / requests as f64)
        };
        let (free, equal, fixed) = (run(&[])?, run(&vec![EQUAL; traces.len()])?, run(&best)?);
        let [free, equal, fixed, gap] =
            [free, equal, fixed, free - fixed].map(|figure| format!("{figure:.2}"));
        let shares: Vec<_> =
            best.iter().map(|n| format!("{:.0}%", 100.0 * *n as f64 / parts as f64)).collect();
        table.row(cells![set.traces, set.budget, free, equal, fixed, gap, shares.join(", ")]);
    }
    Ok(table)
}

/// The misses of `traces` as tenants with these `limits`, or with none. The traces start and end together.
fn misses(budget: usize, traces: &[&[u32]], limits: &[usize]) -> Result<u64> {
    let cache = Cache::new(budget)?;
    let mut tenants = Vec::new();
    for index in 0..traces.len() {
        let config = limits.get(index).map_or(TenantConfig::new(), |&limit| TenantConfig::new().limit(limit));
        tenants.push(cache.tenant_with(&index.to_string(), config)?);
    }
    let steps = traces.iter().map(|trace| trace.len()).max().unwrap_or(0);
    let mut misses = 0;
    for step in 0..steps {
        for (tenant, trace) in tenants.iter().zip(traces) {
            for &id in &trace[step * trace.len() / steps..(step + 1) * trace.len() / steps] {
                misses += u64::from(!request(tenant, id.into())?);
            }
        }
    }
    Ok(misses)
}

/// The parts for each tenant that give the fewest misses in all. `curves[t][n]` is for `FLOOR + n` parts.
fn best_split(curves: &[Vec<u64>], parts: usize) -> Vec<usize> {
    let spare = parts - FLOOR * curves.len();
    // For the tenants so far, `best[n]` is the fewest misses with at most `n` spare parts, and their split.
    let mut best = vec![(0, Vec::new()); spare + 1];
    for curve in curves {
        let give = |total: usize, own: usize| {
            let (misses, split) = &best[total - own];
            (misses + curve[own], [split, &[FLOOR + own][..]].concat())
        };
        best = (0..=spare).filter_map(|total| (0..=total).map(|own| give(total, own)).min()).collect();
    }
    best.swap_remove(spare).1
}
