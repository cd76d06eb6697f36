//! The options and the report of `floodwall replay`. A row is requests, hits, hit ratio, entries, memory.

use std::io;

use crate::sandbox::{Sandbox, Screen, cycle};

#[test]
fn only_first_requests_miss_when_everything_fits() {
    let sandbox = Sandbox::new().with("trace", cycle(500, 4));
    for capacity in ["--entries 1000", "--memory 4MiB", "--entries 1000 --memory 4MiB"] {
        let screen = sandbox.report(&format!("replay trace {capacity}"));
        assert_eq!(screen.figures("trace")[..4], [2000.0, 1500.0, 75.0, 500.0], "{capacity}");
        assert!(screen.figures("Speed")[0] > 0.0);
    }
}

#[test]
fn entries_bound_each_tenant() {
    let sandbox = Sandbox::new().with("first", cycle(1000, 3)).with("second", cycle(2000, 1));
    let screen = sandbox.report("replay first second --entries 100");
    assert_eq!(["first", "second", "Total"].map(|row| screen.figures(row)[3]), [100.0, 100.0, 200.0]);
}

#[test]
fn memory_and_value_size_bound_the_cache() {
    let sandbox = Sandbox::new().with("trace", cycle(20_000, 1));
    let screen = sandbox.report("replay trace --memory 8MiB --value-size 1KiB");
    assert!((6000.0..8192.0).contains(&screen.figures("trace")[3]), "{screen:?}");
    let [used, budget, payload, ..] = screen.figures("Memory")[..] else { panic!("{screen:?}") };
    assert!(6.0 < payload && payload < used && used <= budget && budget == 8.0, "{screen:?}");
}

#[test]
fn traces_of_any_length_are_separate_tenants() {
    let sandbox = Sandbox::new().with("short", cycle(10, 2)).with("long", cycle(10, 8));
    let screen = sandbox.report("replay short long short --memory 4MiB");
    assert_eq!(screen.figures("short")[..4], [20.0, 10.0, 50.0, 10.0]);
    assert_eq!(screen.figures("long")[..4], [80.0, 70.0, 87.5, 10.0]);
    assert_eq!(screen.figures("Total")[..4], [120.0, 90.0, 75.0, 30.0]);
}

#[test]
fn traces_advance_together() {
    // Read one after the other, the first trace would fail first.
    let sandbox = Sandbox::new().with("first", "a\nb\nc\n\0").with("second", "a\n\0");
    sandbox.refuses("replay first second --entries 10", &["second, line 2"]);
}

#[test]
fn a_dash_is_standard_input() {
    let sandbox = Sandbox::new().with("trace", zstd::encode_all(cycle(10, 2).as_bytes(), 0).unwrap());
    let screen = Screen::of(sandbox.command("replay - --entries 100").stdin(sandbox.open("trace")));
    assert_eq!(screen.figures("standard input")[..2], [20.0, 10.0]);
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let sandbox = Sandbox::new().with("trace", cycle(10, 2));
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = sandbox.command("replay trace --entries 100").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn unusable_options_are_refused() {
    let sandbox = Sandbox::new().with("trace", cycle(10, 2));
    sandbox.refuses("replay trace", &["--entries", "--memory"]);
    sandbox.refuses("replay trace --entries 0", &["'0'", "--entries"]);
    sandbox.refuses("replay trace --memory lots", &["'lots'", "256MiB"]);
    sandbox.refuses("replay trace --memory 1000", &["cannot create the cache", "1000"]);
    sandbox.refuses("replay trace --memory 1MiB --value-size 2MiB", &["2.0 MiB", "1.0 MiB"]);
    sandbox.refuses("replay - - --entries 10", &["standard input", "2 times"]);
}

#[test]
fn a_budget_that_the_user_did_not_give_never_shapes_the_result() {
    let padding = "k".repeat(60_000);
    let keys: String = (0..1200).map(|key| format!("{key}{padding}\n")).collect();
    let sandbox = Sandbox::new().with("trace", zstd::encode_all(keys.as_bytes(), 1).unwrap());
    sandbox.refuses("replay trace --entries 1200", &["give --memory"]);
}
