//! Which sizes of entry the workload is writing.
//!
//! Favouring small entries, and resisting scans, both keep old entries for long. That is wrong
//! once the workload has moved on, and a change of sizes shows it early. So when entries of some
//! size stop arriving, those that are left get no more time than LRU would give them.

use super::{BYTES_PER_WEIGHT, Size};

/// Sizes that make up less than one arrival in this many count as absent.
const RARE: u32 = 128;
/// Fewer arrivals than this say little about the mix.
const SAMPLE: u32 = 64;

/// The sizes from `least` to `most`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    pub(super) least: u8,
    pub(super) most: u8,
}

/// Counts arrivals by size, a quarter of a shardful at a time.
#[derive(Clone, Debug)]
pub(super) struct Census {
    /// They are all halved when one is full.
    counts: [u8; 16],
    weight: u32,
    arrivals: u16,
    /// The range of sizes that the last count found.
    pub(super) current: Sizes,
    /// Their mean.
    pub(super) typical: Size,
}

impl Default for Census {
    fn default() -> Self {
        Self {
            counts: [0; 16],
            weight: 0,
            arrivals: 0,
            current: Sizes { least: 0, most: 15 },
            typical: Size(1),
        }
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
        let enough = if u32::from(self.arrivals) < SAMPLE { shard_weight / 2 } else { shard_weight / 4 };
        if self.weight > enough || self.arrivals == u16::MAX {
            self.conclude();
        }
    }

    #[cold]
    fn conclude(&mut self) {
        let total: u32 = self.counts.iter().map(|&count| u32::from(count)).sum();
        let common = |count: &u8| u32::from(*count) * RARE >= total;
        let (least, most) = (self.counts.iter().position(common), self.counts.iter().rposition(common));
        let current = Sizes { least: least.unwrap_or(0) as u8, most: most.unwrap_or(15) as u8 };
        let typical = Size::of(self.weight as usize * BYTES_PER_WEIGHT / usize::from(self.arrivals));
        *self = Self { current, typical, ..Self::default() };
    }
}
