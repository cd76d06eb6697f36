//! The engine's hit ratios on traces, beside those recorded for other caches.

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use floodwall::{Cache, TenantConfig};
use floodwall_benches::data::Folder;
use floodwall_benches::table::{Table, mean};
use floodwall_benches::{MIB, cells, options};
use rayon::prelude::*;
use std::num::NonZero;

/// Replays each case of peers.tsv through a cold cache: a read, then an insert on a miss.
#[derive(Parser)]
struct Options {
    /// The folder with peers.tsv and the traces that it names
    folder: Folder,
    /// The traces to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    traces: Vec<String>,
    /// The runs to average for each case, since every cache seeds its hashes afresh
    #[arg(long, default_value = "1")]
    runs: NonZero<usize>,
}

/// A row of peers.tsv. Hit ratios are in percent.
struct Case<'a> {
    trace: &'a str,
    entries: usize,
    optimum: f64,
    peers: Vec<f64>,
}

impl<'a> Case<'a> {
    fn parse(line: &'a str, peers: usize) -> Result<Self> {
        let fields: Vec<&str> = line.split('\t').collect();
        ensure!(fields.len() == 3 + peers, "{} fields where the heading has {}", fields.len(), 3 + peers);
        let peers = fields[3..].iter().map(|ratio| ratio.parse()).collect::<Result<_, _>>()?;
        Ok(Self { trace: fields[0], entries: fields[1].parse()?, optimum: fields[2].parse()?, peers })
    }

    /// The figures of the case's row: floodwall's, its lead over the best peer, the peers' and the optimum.
    fn measure(&self, options: &Options) -> Result<Vec<f64>> {
        let trace = options.folder.trace(self.trace)?;
        let runs = (0..options.runs.get()).map(|_| replay(&trace, self.entries));
        let ours = mean(runs.collect::<Result<Vec<_>>>()?);
        let best = self.peers.iter().copied().fold(0.0, f64::max);
        Ok([&[ours, ours - best], &self.peers[..], &[self.optimum]].concat())
    }
}

fn replay(trace: &[u32], entries: usize) -> Result<f64> {
    let tenant = Cache::new(1024 * MIB)?.tenant_with("trace", TenantConfig::new().max_entries(entries))?;
    let mut hits = 0;
    for key in trace.iter().map(|id| id.to_le_bytes()) {
        if tenant.get(&key).is_some() {
            hits += 1;
        } else {
            tenant.insert(key, key)?;
        }
    }
    let held = tenant.stats().entries;
    ensure!(held <= entries, "the tenant holds {held} entries, over its limit of {entries}");
    Ok(100.0 * f64::from(hits) / trace.len() as f64)
}

fn main() -> Result<()> {
    let options: Options = options::parse();
    let text = options.folder.tsv("peers")?;
    let mut lines = text.lines();
    let heading: Vec<&str> = lines.next().unwrap_or_default().split('\t').collect();
    let ["trace", "entries", "opt", peers @ ..] = &heading[..] else {
        bail!("peers.tsv should start with the columns trace, entries and opt, not {heading:?}");
    };
    let mut cases = lines
        .map(|line| Case::parse(line, peers.len()).with_context(|| format!("bad row in peers.tsv: {line}")))
        .collect::<Result<Vec<_>>>()?;
    cases.retain(|case| options.traces.is_empty() || options.traces.iter().any(|name| name == case.trace));

    let rows = cases.par_iter().map(|case| case.measure(&options)).collect::<Result<Vec<_>>>()?;
    let worst = cases.iter().zip(&rows).min_by(|(_, a), (_, b)| a[1].total_cmp(&b[1]));
    let (worst, worst_row) =
        worst.with_context(|| format!("peers.tsv has no case of {:?}", options.traces))?;
    let means: Vec<f64> = (0..rows[0].len()).map(|column| mean(rows.iter().map(|row| row[column]))).collect();

    let headings = [&["Trace", "Entries", "floodwall", "Over best peer"], peers, &["Optimum"]].concat();
    let mut table = Table::new("Hit ratios, in percent", headings);
    let labels = cases.iter().map(|case| cells![case.trace, case.entries]).chain([cells!["Mean", ""]]);
    for (label, figures) in labels.zip(rows.iter().chain([&means])) {
        table.row(label.into_iter().chain(figures.iter().map(|figure| format!("{figure:.2}"))));
    }
    println!("{table}");

    let best = peers.iter().zip(&means[2..]).max_by(|a, b| a.1.total_cmp(b.1));
    let (peer, peer_mean) = best.context("peers.tsv names no peer")?;
    println!("Mean of {} cases: floodwall {:.2}, best peer {peer_mean:.2} ({peer}).", cases.len(), means[0]);
    println!("Worst case: {:+.2} from the best peer, on {} at {}.", worst_row[1], worst.trace, worst.entries);
    Ok(())
}
