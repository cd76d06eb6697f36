//! `floodwall demo`: runs a plain LRU and floodwall through the same traps, and compares them.
//!
//! Each trap is a module with a `run` function, listed in [`TRAPS`]. Its workload is written once,
//! against [`contender::Contender`], and is seeded, so both caches see the same requests.

mod contender;
mod hot_set;
mod neighbour;
mod scan;
mod sizes;

use std::time::Instant;

use anyhow::Result;

use crate::layout::{size, table};

/// The budget of every cache in the demo.
const BUDGET: usize = 32 << 20;

/// `sizes` measures how the process grows, so it runs before any other trap leaves free heap behind.
const TRAPS: &[fn() -> Result<Finding>] = &[sizes::run, scan::run, neighbour::run];

/// What one trap measured.
struct Finding {
    title: &'static str,
    /// What was measured, then its figure for the LRU and for floodwall.
    rows: Vec<(&'static str, [String; 2])>,
}

/// Runs every trap, and returns the screen to print.
pub fn run() -> Result<String> {
    let start = Instant::now();
    let mut screen = vec![["", "Plain LRU", "floodwall"].map(String::from)];
    for trap in TRAPS {
        let Finding { title, rows } = trap()?;
        screen.push([title, "", ""].map(String::from));
        screen
            .extend(rows.into_iter().map(|(label, [lru, floodwall])| [format!("  {label}"), lru, floodwall]));
        screen.push(Default::default());
    }
    Ok(format!(
        "{}\nMeasured just now, in {:.1} s. Each cache has a budget of {}.\n\
         The LRU is the `lru` crate, charged only for its keys and values.",
        table(screen),
        start.elapsed().as_secs_f64(),
        size(BUDGET)
    ))
}
