//! A set of keys in steady use, and a scan that competes with it for memory.

use anyhow::Result;
use fastrand::Rng;

use super::BUDGET;
use super::contender::{Contender, Customer, Floodwall, Lru};
use crate::layout::percent;

const VALUE: &[u8] = &[1; 1000];

/// How many times a hot key is read, on average, in each stage of a run.
const READS_PER_KEY: u64 = 5;

/// The main customer reads its hot keys at random, while `scanner` reads keys that never recur.
#[derive(Clone, Copy)]
pub struct HotSet {
    /// The share of the budget that the hot values fill.
    pub share: f64,
    /// Who scans.
    pub scanner: Customer,
    /// Keys scanned for each read of a hot key.
    pub scan_rate: usize,
}

impl HotSet {
    /// The same hot set with nothing to compete with.
    pub fn undisturbed(self) -> Self {
        Self { scan_rate: 0, ..self }
    }

    /// The hit ratios of the hot keys in the LRU and in floodwall.
    pub fn compare(self) -> Result<[String; 2]> {
        Ok([self.hit_ratio::<Lru>()?, self.hit_ratio::<Floodwall>()?].map(|ratio| percent(ratio, 1)))
    }

    /// Warms a new cache with the hot keys, starts the scan, and returns their hit ratio from then on.
    fn hit_ratio<C: Contender>(self) -> Result<f64> {
        let hot_keys = (self.share * (BUDGET / VALUE.len()) as f64) as u64;
        let reads = READS_PER_KEY * hot_keys;
        let mut cache = C::new()?;
        let mut random = Rng::with_seed(1);
        let mut cold_keys = hot_keys..;

        let mut stage = |scan_rate| -> Result<f64> {
            let mut hits = 0;
            for _ in 0..reads {
                hits += u64::from(cache.request(Customer::Main, random.u64(..hot_keys), VALUE)?);
                for key in cold_keys.by_ref().take(scan_rate) {
                    cache.request(self.scanner, key, VALUE)?;
                }
            }
            Ok(hits as f64 / reads as f64)
        };
        stage(0)?;
        stage(self.scan_rate)
    }
}
