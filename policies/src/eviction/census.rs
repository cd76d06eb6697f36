//! Which sizes of entry the workload is writing.
//!
//! Favouring small entries, and resisting scans, both keep old entries for long. That is wrong
//! once the workload has moved on, and a change of sizes shows it early. So when entries of some
//! size stop arriving, those that are left get no more time than LRU would give them.

use super::{BYTES_PER_WEIGHT, Size};

/// Small sizes that make up less than one arrival in this many count as absent.
const RARE: u32 = 128;
/// Fewer arrivals than this say little about the mix.
const SAMPLE: u32 = 64;

/// The sizes from `least` to `most`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    pub(super) least: u8,
    pub(super) most: u8,
}

impl Sizes {
    const ALL: Self = Self { least: 0, most: 15 };
}

/// Counts arrivals by size, a quarter of a shardful at a time.
#[derive(Clone, Debug)]
pub(super) struct Census {
    /// They are all halved when one is full.
    counts: [u8; 16],
    weight: u32,
    arrivals: u16,
    largest: u8,
    /// The range of sizes that the last count found.
    pub(super) current: Sizes,
    /// Their mean.
    pub(super) typical: Size,
}

impl Default for Census {
    fn default() -> Self {
        Self { counts: [0; 16], weight: 0, arrivals: 0, largest: 0, current: Sizes::ALL, typical: Size(1) }
    }
}

impl Census {
    /// Counts an arrival at a shard whose entries weigh `shard_weight`.
    #[inline]
    pub(super) fn count(&mut self, size: Size, shard_weight: u32) {
        let count = &mut self.counts[usize::from(size.0) % 16];
        *count += 1;
        if *count == u8::MAX {
            self.counts = self.counts.map(|count| count / 2);
        }
        self.weight += size.weight();
        self.arrivals += 1;
        self.largest = self.largest.max(size.0 as u8);
        let enough = if u32::from(self.arrivals) < SAMPLE { shard_weight / 2 } else { shard_weight / 4 };
        if self.weight > enough || self.arrivals == u16::MAX {
            self.conclude();
        }
    }

    #[cold]
    fn conclude(&mut self) {
        let total: u32 = self.counts.iter().map(|&count| u32::from(count)).sum();
        let least = self.counts.iter().position(|&count| u32::from(count) * RARE >= total).unwrap_or(0) as u8;
        // Large entries are few even when they are much of the bytes, so their absence says less.
        let most = if self.largest >= self.current.most || self.current == Sizes::ALL {
            self.largest
        } else {
            self.current.most - 1
        };
        let current = Sizes { least, most };
        let typical = Size::of(self.weight as usize * BYTES_PER_WEIGHT / usize::from(self.arrivals));
        *self = Self { current, typical, ..Self::default() };
    }
}
