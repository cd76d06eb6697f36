//! What the operating system sees. Each test runs alone, in a process of its own.
#![cfg(all(target_os = "linux", not(floodwall_loom)))]

mod common;

use std::process::Command;
use std::{env, fs, thread};

use common::eventually;
use floodwall::{Cache, Error, Objects, Tenant};

const MIB: usize = 1 << 20;
static SOURCE: [u8; 1 << 16] = [0; 1 << 16];

/// Runs the calling test again by itself, after the shell command `setup`, and there runs `body`.
fn alone_after(setup: &str, body: fn()) {
    if env::var_os("FLOODWALL_TEST_ALONE").is_some() {
        return body();
    }
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{setup} && exec \"$@\""), "sh"]).arg(env::current_exe().unwrap());
    let output = command
        .args(["--exact", thread::current().name().unwrap()])
        .env("FLOODWALL_TEST_ALONE", "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

fn alone(body: fn()) {
    alone_after("true", body);
}

/// A number from `/proc/self/status`.
fn status(name: &str) -> usize {
    let text = fs::read_to_string("/proc/self/status").unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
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
