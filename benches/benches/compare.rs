//! The throughput workloads as one table, with the contenders taking turns.

use clap::Parser;
use floodwall_benches::cells;
use floodwall_benches::contender::{Name, Storage};
use floodwall_benches::crew::{Crew, one_and_all_cores};
use floodwall_benches::options::{self, chosen, label};
use floodwall_benches::table::{Table, mean, percent};
use floodwall_benches::workload::{Runner, Tally, Workload, race};
use std::{num::NonZero, time::Duration};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compares the throughput of floodwall and its peers. Lists are separated by commas.
#[derive(Parser)]
struct Options {
    /// The workloads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Workload>,
    /// The storages to run [default: both]
    #[arg(long, value_delimiter = ',')]
    storage: Vec<Storage>,
    /// The contenders to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Name>,
    /// The thread counts to run with
    #[arg(long, value_delimiter = ',')]
    #[arg(default_values_t = one_and_all_cores().into_iter().flat_map(NonZero::new))]
    threads: Vec<NonZero<usize>>,
    /// The turns that each contender gets for each row
    #[arg(long, default_value = "7")]
    rounds: NonZero<usize>,
    /// The length of a turn, in milliseconds
    #[arg(long, default_value = "60")]
    millis: NonZero<u64>,
}

fn main() {
    let options: Options = options::parse();
    let crew = Crew::new(options.threads.iter().max().map_or(1, |threads| threads.get()));
    for storage in chosen(&options.storage) {
        compare(&options, storage, &crew);
    }
}

fn compare(options: &Options, storage: Storage, crew: &Crew) {
    let names: Vec<Name> = chosen(&options.only).into_iter().filter(|name| name.stores(storage)).collect();
    let columns: Vec<String> = names.iter().map(label).collect();
    let title = format!("{storage:?}: median millions of requests a second");
    let mut speeds = Table::new(
        title,
        [cells!["Workload", "Threads"], columns.clone(), cells!["Over fastest peer"]].concat(),
    );
    let title = format!("{storage:?}: entries held afterwards, and hit ratio");
    let mut states = Table::new(title, [cells!["Workload"], columns].concat());
    let mut ratios = Vec::new();

    let workloads: Vec<_> = chosen(&options.rows).into_iter().map(|row| (row, row.requests())).collect();
    let mut runners: Vec<Runner<'_>> = Vec::new();
    for (workload, requests) in &workloads {
        eprintln!("{} {}", label(&storage), label(workload));
        runners = runners.into_iter().filter_map(|runner| runner.reuse(requests)).collect();
        if runners.is_empty() {
            runners.extend(names.iter().map(|&name| requests.prepare(name, storage, crew)));
        }
        let turn = Duration::from_millis(options.millis.get());
        let mut totals = vec![Tally::default(); runners.len()];
        for threads in &options.threads {
            let results = race(&runners, threads.get(), options.rounds.get(), turn);
            totals = totals.iter().zip(&results).map(|(&total, &(_, tally))| total + tally).collect();
            let rates: Vec<f64> = results.iter().map(|&(rate, _)| rate).collect();
            let ratio = match (&names[..], &rates[..]) {
                ([Name::Floodwall, ..], [ours, peers @ ..]) => {
                    peers.iter().copied().reduce(f64::max).map(|fastest| ours / fastest)
                }
                _ => None,
            };
            let figures = rates.iter().chain(&ratio).map(|figure| format!("{figure:.2}"));
            speeds.row(cells![label(workload), threads].into_iter().chain(figures));
            ratios.extend(ratio);
        }
        let held = runners.iter().zip(totals).map(|(runner, tally)| state(runner.entries(), tally));
        states.row([label(workload)].into_iter().chain(held));
    }

    println!("{speeds}");
    if let Some(least) = ratios.iter().copied().reduce(f64::min) {
        let geometric = mean(ratios.iter().map(|ratio| ratio.ln())).exp();
        println!(
            "{storage:?}: geometric mean {geometric:.2} times the fastest peer, worst row {least:.2}.\n"
        );
    }
    println!("{states}");
}

fn state(entries: usize, tally: Tally) -> String {
    let mut parts = vec![format!("{:.0}k", entries as f64 / 1e3)];
    parts.extend(tally.hit_ratio().map(percent));
    parts.extend((tally.refused > 0).then(|| format!("{} inserts refused", tally.refused)));
    parts.join(", ")
}
