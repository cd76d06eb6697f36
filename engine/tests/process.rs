//! What the operating system sees. Each test runs alone, in a process of its own.
#![cfg(all(target_os = "linux", not(floodwall_loom)))]

mod waiting;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, thread};

use floodwall::{Cache, EntryOptions, Error, Objects, SnapshotInfo, Tenant};
use waiting::eventually;

const MIB: usize = 1 << 20;
static SOURCE: [u8; 1 << 16] = [0; 1 << 16];

/// Set in a test's own process.
const ALONE: &str = "FLOODWALL_TEST_ALONE";

/// The command for the calling test by itself, after the shell command `setup`.
fn this_test_after(setup: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{setup} && exec \"$@\""), "sh"]).arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    command
}

/// Runs the calling test again by itself, and there runs `body`.
fn alone_after(setup: &str, body: fn()) {
    if env::var_os(ALONE).is_some() {
        return body();
    }
    let output = this_test_after(setup).env(ALONE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

fn alone(body: fn()) {
    alone_after("true", body);
}

/// A number from a file in `/proc`.
fn field(path: &str, name: &str) -> usize {
    let text = fs::read_to_string(path).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
}

fn status(name: &str) -> usize {
    field("/proc/self/status", name)
}

/// Resident memory, apart from code.
fn resident() -> usize {
    status("RssAnon") << 10
}

/// Writes `bytes` of values of about `len`, and returns the most that was resident meanwhile.
fn flood(tenant: &Tenant, len: usize, bytes: usize) -> usize {
    let write = |n: usize| {
        tenant
            .insert([len, n].map(usize::to_le_bytes).as_flattened(), &SOURCE[..len / 2 + n * 7919 % len])
            .unwrap();
        if n.is_multiple_of(MIB / 4 / len) { resident() } else { 0 }
    };
    (0..bytes / len).map(write).max().unwrap()
}

#[test]
fn filling_a_cache_many_times_over_stays_within_its_budget_and_agrees_with_the_kernel() {
    alone(|| {
        for budget in [MIB, 16 * MIB, 256 * MIB] {
            let (before, cache) = (resident(), Cache::new(budget).unwrap());
            for len in [70, 4000, 400, 40_000] {
                let peak = flood(&cache.tenant("t").unwrap(), len, budget * 3 / 2) - before;
                let (counted, real) = (cache.stats().bytes, resident() - before);
                assert!(peak <= budget && counted > budget * 3 / 4, "{peak} and {counted} of {budget}");
                assert!(
                    counted.abs_diff(real) < budget / 100 + 150_000,
                    "{counted} counted, {real} resident"
                );
            }
        }
    });
}

#[test]
fn memory_goes_back_after_clear_removal_and_resize_with_no_further_call() {
    alone(|| {
        let (before, cache) = (resident(), Cache::new(256 * MIB).unwrap());
        let tenant = cache.tenant("t").unwrap();
        flood(&tenant, 400, 100 * MIB);
        tenant.clear();
        eventually("what was cleared is given back", || resident() < before + MIB);

        flood(&tenant, 400, 100 * MIB);
        let removed = (0..100 * MIB / 400).filter(|n| n % 10 != 0);
        removed.for_each(|n| assert!(tenant.remove([400, n].map(usize::to_le_bytes).as_flattened())));
        eventually("the holes are given back", || resident() < before + 18 * MIB);

        flood(&tenant, 4000, 200 * MIB);
        cache.resize(16 * MIB).unwrap();
        assert!(resident() < before + 17 * MIB);
        drop((cache, tenant));
        assert!(resident() < before + MIB);
    });
}

#[test]
fn a_cache_of_middling_size_keeps_huge_pages_while_idle_and_still_gives_memory_back() {
    alone(|| {
        let huge = || field("/proc/self/smaps_rollup", "AnonHugePages") << 10;
        let setting = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
        let kernel_has_them = setting.is_ok_and(|setting| !setting.contains("[never]"));
        let (before, cache) = (resident(), Cache::new(128 * MIB).unwrap());
        let tenant = cache.tenant("t").unwrap();
        flood(&tenant, 40, 20 * MIB);
        cache.maintain();
        let (bytes, parts) = (cache.stats().bytes, cache.stats().memory);
        assert!(
            bytes.abs_diff(resident() - before) < MIB,
            "{bytes} counted, {} resident",
            resident() - before
        );
        assert!(!kernel_has_them || huge() > bytes / 4 * 3, "{} of {parts:?}", huge());
        tenant.clear();
        eventually("what was cleared is given back", || resident() < before + MIB);
    });
}

#[test]
fn the_housekeeper_starts_when_needed_and_ends_with_its_caches() {
    alone(|| {
        let (threads, tenant) = (status("Threads"), Cache::new(MIB).unwrap().tenant("t").unwrap());
        tenant.insert("key", "first").unwrap();
        assert_eq!(status("Threads"), threads);
        tenant.insert("key", "second").unwrap();
        assert_eq!(status("Threads"), threads + 1);
        drop(tenant);
        eventually("it ends", || status("Threads") == threads);

        let objects = Objects::with_max_entries(1);
        (0..10).for_each(|n| objects.insert(n, n).unwrap());
        drop(objects);
        eventually("it ends again", || status("Threads") == threads);
    });
}

#[test]
fn a_thousand_small_caches_share_one_process_and_one_thread() {
    alone(|| {
        let (before, threads) = (resident(), status("Threads"));
        let tenants: Vec<_> = (0..1000).map(|_| Cache::new(MIB).unwrap().tenant("t").unwrap()).collect();
        for tenant in &tenants {
            (0..200u8).for_each(|n| tenant.insert([n / 2], [n; 100]).unwrap());
        }
        assert!(tenants.iter().all(|tenant| *tenant.get(&[3]).unwrap() == [7; 100]));
        assert!(resident() - before < 100 * MIB && status("Threads") <= threads + 1);
    });
}

#[test]
fn under_an_address_space_limit_a_cache_works_or_says_why_not() {
    alone_after("ulimit -v 1000000", || {
        let error = Cache::new(1024 * MIB).unwrap_err();
        assert!(
            matches!(error, Error::AddressSpace { .. }) && error.to_string().contains("1073741824"),
            "{error}"
        );

        let cache = Cache::new(64 * MIB).unwrap();
        assert!(matches!(cache.resize(1024 * MIB), Err(Error::AddressSpace { .. })));
        [70, 40_000].into_iter().for_each(|len| _ = flood(&cache.tenant("t").unwrap(), len, 100 * MIB));
        assert_eq!(cache.stats().budget, 64 * MIB);
    });
}

/// A folder with a snapshot of one entry, and a cache whose snapshot takes much more room.
fn saved_once_then_filled(folder: &Path) -> (PathBuf, Cache) {
    let (path, cache) = (folder.join("snapshot"), Cache::new(64 * MIB).unwrap());
    cache.tenant("t").unwrap().insert("first", "whole").unwrap();
    cache.save(&path).unwrap();
    flood(&cache.tenant("t").unwrap(), 4000, 8 * MIB);
    (path, cache)
}

fn assert_only_the_first_snapshot_is_in(folder: &Path) {
    assert_eq!(SnapshotInfo::read(folder.join("snapshot")).unwrap().tenants[0].entries, 1);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn a_save_that_runs_out_of_room_leaves_the_last_snapshot_whole() {
    alone_after("trap '' XFSZ && ulimit -f 2048", || {
        let folder = tempfile::tempdir().unwrap();
        let (path, cache) = saved_once_then_filled(folder.path());
        assert!(cache.save(&path).unwrap_err().to_string().contains("File too large"));
        assert_only_the_first_snapshot_is_in(folder.path());
    });
}

/// The kernel kills it as the file passes 1 MiB.
#[test]
fn a_process_that_is_killed_during_a_save_leaves_the_last_snapshot_whole() {
    if let Some(folder) = env::var_os(ALONE) {
        let (path, cache) = saved_once_then_filled(folder.as_ref());
        return drop(cache.save(&path));
    }
    let folder = tempfile::tempdir().unwrap();
    let output = this_test_after("ulimit -c 0 && ulimit -f 2048").env(ALONE, folder.path()).output().unwrap();
    assert!(output.status.signal().is_some(), "{output:?}");
    assert_only_the_first_snapshot_is_in(folder.path());
}

#[test]
fn saving_and_restoring_take_little_memory_beside_the_cache() {
    alone(|| {
        let (folder, cache) = (tempfile::tempdir().unwrap(), Cache::new(128 * MIB).unwrap());
        let (path, peak) = (folder.path().join("snapshot"), || status("VmHWM") << 10);
        flood(&cache.tenant("t").unwrap(), 100, 30 * MIB);
        cache
            .tenant("t")
            .unwrap()
            .insert_in_place("huge", 40 * MIB, &EntryOptions::new(), |_| io::Result::Ok(()))
            .unwrap();
        let before = peak();
        let saved = cache.save(&path).unwrap();
        drop(cache);
        assert_eq!(Cache::new(128 * MIB).unwrap().restore(&path, Duration::MAX).unwrap(), saved);
        assert!(peak() - before < 8 * MIB, "{before} then {}", peak());
    });
}
