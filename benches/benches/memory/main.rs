//! What the contenders do with a memory budget, each in a process of its own.

mod allocator;
mod load;
mod trial;

use allocator::Allocator;
use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::{Parser, ValueEnum};
use floodwall_benches::contender::Name;
use floodwall_benches::data::Folder;
use floodwall_benches::options::{self, chosen, label};
use floodwall_benches::table::{Table, median, percent};
use floodwall_benches::{MIB, cells};
use load::Load;
use std::num::NonZero;
use trial::{Report, Trial};

/// Measures memory, with each contender in a process of its own. Lists are separated by commas.
///
/// Memory is the growth of the process's resident set, from a baseline that already holds its code, its
/// threads' stacks and the benchmark's buffers. Keys are 24 bytes.
#[derive(Parser)]
struct Options {
    /// The folder with the histograms of value sizes
    folder: Folder,
    /// What to measure [default: everything]
    measures: Vec<Measure>,
    /// The contenders to run [default: all, but only floodwall above 1 GiB]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Name>,
    /// The allocators to try the peers on [default: both]
    #[arg(long, value_delimiter = ',')]
    allocator: Vec<Allocator>,
    /// The budgets [default: 256MiB; for peak 1MiB,16MiB,256MiB,4GiB; for misses 64MiB]
    #[arg(long, value_delimiter = ',')]
    budget: Vec<ByteSize>,
    /// The histograms to use
    #[arg(long, value_delimiter = ',', default_value = "kvcache,graph-objects,cdn")]
    sizes: Vec<String>,
    /// The threads that write during peak
    #[arg(long, default_value = "32")]
    writers: NonZero<usize>,
    /// The runs that latency takes the median of
    #[arg(long, default_value = "3")]
    runs: NonZero<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// Peak memory, while many threads write values of shifting sizes
    Peak,
    /// Fill and survivors, as values go from 70 B to 4 KB, 400 B and 40 KB
    Phases,
    /// Fill with each histogram
    Fill,
    /// Misses at equal peak memory, with each histogram and Zipf requests
    Misses,
    /// Bytes that floodwall's compaction copies, with each histogram
    Compaction,
    /// The time of small inserts, while the cache fills and sizes shift
    Latency,
}

fn main() -> Result<()> {
    if let Some(outcome) = Trial::serve() {
        return outcome;
    }
    let options: Options = options::parse();
    for measure in chosen(&options.measures) {
        let default_mib: &[usize] = match measure {
            Measure::Peak => &[1, 16, 256, 4096],
            Measure::Misses => &[64],
            _ => &[256],
        };
        let run = match measure {
            Measure::Peak => peak,
            Measure::Phases => phases,
            Measure::Fill => fill,
            Measure::Misses => misses,
            Measure::Compaction => compaction,
            Measure::Latency => latency,
        };
        let budgets: Vec<usize> = match &options.budget[..] {
            [] => default_mib.iter().map(|mib| mib * MIB).collect(),
            given => given.iter().map(|budget| budget.as_u64() as usize).collect(),
        };
        for budget in budgets {
            println!("{}", run(&options, budget)?);
        }
    }
    Ok(())
}

impl Options {
    /// A trial of `load` for each contender. Peers take several times their budget, so large ones omit them.
    fn trials(&self, load: &Load, budget: usize) -> Vec<Trial> {
        let names = if self.only.is_empty() && budget > 1024 * MIB {
            vec![Name::Floodwall]
        } else {
            chosen(&self.only)
        };
        names.into_iter().map(|name| Trial::new(name, load.clone(), budget)).collect()
    }

    /// floodwall maps its own memory, so it stays on the system's allocator.
    fn allocators(&self, name: Name) -> Vec<Allocator> {
        if name == Name::Floodwall { vec![Allocator::System] } else { chosen(&self.allocator) }
    }

    /// Runs a trial on each allocator, and keeps the run with the lowest peak.
    fn leanest(&self, trial: &Trial) -> Result<(Allocator, Report)> {
        let runs =
            self.allocators(trial.name).into_iter().map(|allocator| Ok((allocator, trial.spawn(allocator)?)));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        runs.into_iter().min_by(|a, b| a.1.peak.total_cmp(&b.1.peak)).context("no allocator was chosen")
    }
}

/// A table whose rows begin with the cells of [`row`].
fn table(title: &str, budget: usize, headings: &[&str]) -> Table {
    let title = format!("{title}, with a budget of {}", ByteSize(budget as u64));
    Table::new(title, ["Cache", "Allocator", "Peak over budget", "Inserts refused"].iter().chain(headings))
}

fn row(trial: &Trial, allocator: Allocator, report: &Report, rest: Vec<String>) -> Vec<String> {
    [cells![trial.name, label(&allocator), format!("{:.3}", report.peak), report.refused], rest].concat()
}

fn peak(options: &Options, budget: usize) -> Result<Table> {
    let mut table = table(&format!("Peak memory under {} writers", options.writers), budget, &[]);
    for trial in options.trials(&Load::Flood, budget) {
        let trial = Trial { writers: options.writers.get(), ..trial };
        let (allocator, report) = options.leanest(&trial)?;
        table.row(row(&trial, allocator, &report, Vec::new()));
    }
    Ok(table)
}

fn phases(options: &Options, budget: usize) -> Result<Table> {
    let headings = ["Keys and values, by phase", "Survivors in use, by shift"];
    let mut table = table("Values of 70 B, 4 KB, 400 B and 40 KB", budget, &headings);
    for trial in options.trials(&Load::Phases, budget) {
        let (allocator, report) = options.leanest(&trial)?;
        let list = |first| {
            report.figures[first..].iter().step_by(2).map(|&share| percent(share)).collect::<Vec<_>>()
        };
        table.row(row(&trial, allocator, &report, vec![list(0).join(", "), list(3).join(", ")]));
    }
    Ok(table)
}

fn fill(options: &Options, budget: usize) -> Result<Table> {
    let mut table = table("Fill", budget, &["Sizes", "Keys and values"]);
    for sizes in &options.sizes {
        for trial in options.trials(&Load::Fill(options.folder.clone(), sizes.clone()), budget) {
            let (allocator, report) = options.leanest(&trial)?;
            table.row(row(&trial, allocator, &report, cells![sizes, percent(report.figures[0])]));
        }
    }
    Ok(table)
}

fn misses(options: &Options, budget: usize) -> Result<Table> {
    let headings =
        ["Sizes", "Capacity over budget", "Misses", "Bytes missed", "floodwall's misses against these"];
    let mut table = table("Misses at equal peak memory", budget, &headings);
    for sizes in &options.sizes {
        let mut ours = None;
        for mut trial in options.trials(&Load::Zipf(options.folder.clone(), sizes.clone()), budget) {
            let (allocator, mut report) = options.leanest(&trial)?;
            if trial.name != Name::Floodwall {
                (trial, report) = calibrate(trial, allocator, report)?;
            }
            let (misses, bytes) = (report.figures[0], report.figures[1]);
            let change =
                ours.map_or(String::new(), |ours: f64| format!("{:+.1}%", 100.0 * (ours / misses - 1.0)));
            ours = ours.or((trial.name == Name::Floodwall).then_some(misses));
            let capacity = format!("{:.3}", trial.capacity as f64 / budget as f64);
            let rest = cells![sizes, capacity, format!("{:.2}%", 100.0 * misses), percent(bytes), change];
            table.row(row(&trial, allocator, &report, rest));
        }
    }
    Ok(table)
}

/// Searches for the capacity at which a peer's peak memory is within 1% of the budget.
///
/// Peaks move in steps, so there may be none. The peer then keeps the least run that was over the budget.
fn calibrate(trial: Trial, allocator: Allocator, report: Report) -> Result<(Trial, Report)> {
    let (mut next, mut peak) = (trial.clone(), report.peak);
    let mut best = (trial, report);
    for _ in 0..6 {
        if (0.99..=1.01).contains(&peak) {
            break;
        }
        next.capacity = (next.capacity as f64 / peak) as usize;
        let report = next.spawn(allocator)?;
        peak = report.peak;
        if peak >= 0.99 && (peak < best.1.peak || best.1.peak < 0.99) {
            best = (next.clone(), report);
        }
    }
    Ok(best)
}

fn compaction(options: &Options, budget: usize) -> Result<Table> {
    let mut table = table("Compaction", budget, &["Sizes", "Requests", "Bytes copied over bytes inserted"]);
    for sizes in &options.sizes {
        let fill = Load::Fill(options.folder.clone(), sizes.clone());
        let zipf = Load::Zipf(options.folder.clone(), sizes.clone());
        for (requests, load, figure) in [("new keys", fill, 1), ("Zipf", zipf, 2)] {
            let trial = Trial::new(Name::Floodwall, load, budget);
            let (allocator, report) = options.leanest(&trial)?;
            let copied = format!("{:.2}%", 100.0 * report.figures[figure]);
            table.row(row(&trial, allocator, &report, cells![sizes, requests, copied]));
        }
    }
    Ok(table)
}

fn latency(options: &Options, budget: usize) -> Result<Table> {
    let title = format!("Microseconds per small insert, as the median of {} runs", options.runs);
    let mut table = table(&title, budget, &["Median", "99.9th percentile", "Slowest"]);
    for trial in options.trials(&Load::Latency, budget) {
        for allocator in options.allocators(trial.name) {
            let runs = (0..options.runs.get()).map(|_| trial.spawn(allocator)).collect::<Result<Vec<_>>>()?;
            let times = (0..3).map(|figure| median(runs.iter().map(|report| report.figures[figure])));
            table.row(row(&trial, allocator, &runs[0], times.map(|time| format!("{time:.2}")).collect()));
        }
    }
    Ok(table)
}
