//! The workloads of the throughput benchmarks.
//!
//! Requests are drawn in advance and read in order. Keys and value lengths are computed from them, so the
//! harness misses the CPU's caches on nothing but one sequential stream.

mod runner;

pub use runner::{BATCH, Runner, Tally, Until, race};

use crate::contender::{Contender, Job, Limit, Name, Sizing, Storage};
use crate::crew::Crew;
use crate::entry::{KEY_LEN, pick};
use clap::ValueEnum;
use rand::{Rng, SeedableRng, rngs::SmallRng};

/// The requests drawn in advance, after which they repeat. It is a power of two, and enough that a cache with
/// room for part of the keys gains little from the repetition.
fn stream_len(keys: u64) -> usize {
    (4 * keys as usize).next_power_of_two().max(1 << 20)
}

/// A workload with 24-byte keys and values of 100 to 200 bytes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// Uniform reads of 10,000 keys.
    ReadSmall,
    /// Zipf reads of 2,000,000 keys.
    ReadZipf,
    /// The same keys, with a quarter of the requests overwriting.
    Mixed,
    /// The same keys, with every request overwriting.
    Overwrite,
    /// The same keys, read and inserted on a miss, with room for a tenth of them.
    ReadThrough,
    /// Inserts of new keys into a full cache of 200,000.
    Evict,
}

impl Workload {
    /// Draws the workload's requests.
    pub fn requests(self) -> Requests {
        const KEYS: u64 = 2_000_000;
        match self {
            Self::ReadSmall => {
                let ids =
                    (0..stream_len(10_000) as u64).map(|position| pick(position, 10_000) as u32).collect();
                Requests { action: Action::Read, keys: 10_000, ids }
            }
            Self::ReadZipf => Requests::zipf(Action::Read, KEYS),
            Self::Mixed => Requests::zipf(Action::Mixed, KEYS),
            Self::Overwrite => Requests::zipf(Action::Overwrite, KEYS),
            Self::ReadThrough => Requests::zipf(Action::ReadThrough, KEYS),
            Self::Evict => Requests { action: Action::InsertNew, keys: KEYS, ids: Vec::new() },
        }
    }
}

/// What a request does with its key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Reads it.
    Read,
    /// Overwrites it one time in four, and otherwise reads it.
    Mixed,
    /// Overwrites it.
    Overwrite,
    /// Reads it, and inserts it on a miss.
    ReadThrough,
    /// Inserts a key that was never seen before.
    InsertNew,
}

/// An endless sequence of ids below `keys`, with Zipf's distribution at an exponent of 0.99.
///
/// Popularity is unrelated to the order of ids, so filling a cache does not put the hot entries side by side.
pub fn zipf(keys: u64) -> impl Iterator<Item = u64> {
    const PRIME: u64 = 2_654_435_761;
    let ranks = rand_distr::Zipf::new(keys as f64, 0.99).expect("there should be at least one key");
    SmallRng::seed_from_u64(keys).sample_iter(ranks).map(move |rank| rank as u64 * PRIME % keys)
}

/// A workload's requests.
#[derive(Debug)]
pub struct Requests {
    action: Action,
    keys: u64,
    ids: Vec<u32>,
}

impl Requests {
    /// Requests for `keys` keys, drawn by [`zipf`].
    pub fn zipf(action: Action, keys: u64) -> Self {
        Self { action, keys, ids: zipf(keys).take(stream_len(keys)).map(|id| id as u32).collect() }
    }

    /// Builds a contender, and brings it to the workload's steady state.
    pub fn prepare<'a>(&'a self, name: Name, storage: Storage, crew: &'a Crew) -> Runner<'a> {
        struct Prepare<'a>(&'a Requests, &'a Crew);

        impl<'a> Job for Prepare<'a> {
            type Output = Runner<'a>;

            fn run(self, cache: impl Contender) -> Runner<'a> {
                Runner::new(cache, self.0, self.1)
            }
        }

        // Where all keys should fit, uneven shards and segcache's dead copies need room beyond them.
        let entries = if self.evicts() { self.keys / 10 } else { self.keys * 3 / 2 };
        let limit = Limit::Entries(entries as usize);
        let sizing = Sizing { limit, mean_entry: KEY_LEN + 150, largest_entry: KEY_LEN + 200 };
        name.run(storage, sizing, Prepare(self, crew))
    }

    fn evicts(&self) -> bool {
        matches!(self.action, Action::ReadThrough | Action::InsertNew)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_is_counted() {
        let crew = Crew::new(2);
        let requests = Requests::zipf(Action::Mixed, 1000);
        let runner = requests.prepare(Name::Floodwall, Storage::Bytes, &crew);
        let (tally, _) = runner.run(2, Until::Batches(8));
        assert_eq!((tally.requests, tally.hits, tally.misses, tally.refused), (8 * BATCH, 6 * BATCH, 0, 0));
        assert_eq!(runner.entries(), 1000);
    }
}
