//! The `floodwall` program: measures the cache on a user's traces, or on workloads of its own.
//!
//! A command returns its whole report as text, so a run that fails prints no partial result.

#![forbid(unsafe_code)]

mod demo;
mod layout;
mod replay;
mod trace;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// Measures the floodwall cache.
#[derive(Debug, Parser)]
#[command(name = "floodwall", version)]
enum Command {
    /// Run request traces through the cache, and print the hit ratio, memory and speed
    Replay(replay::Options),
    /// Run common traps, with and without the cache's defences, and print what each one costs
    Demo,
}

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Replay(options) => replay::run(&options).map(|report| report.to_string()),
        Command::Demo => demo::run(),
    };
    match report.and_then(|report| print(&report)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If standard error is closed too, the exit code is all that is left.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Prints a report. A reader that stops early, as `head` does, is not a failure.
fn print(report: &str) -> Result<()> {
    match writeln!(io::stdout(), "{report}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
