//! What the policy is told about a shard.

use super::HistoryLine;
use super::state::{BYTES_PER_WEIGHT, State, Tick};
use crate::{Word, reduce};

/// The states that are examined together. A bucket has at most this many slots.
pub const LANES: usize = 8;
/// The most buckets whose slots can be numbered.
pub const MAX_BUCKETS: usize = (1 << 16) / LANES;

/// A slot's number within its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u16);

impl Slot {
    /// The slot in `lane` of `bucket`.
    #[inline]
    pub fn new(bucket: usize, lane: usize) -> Self {
        Self((bucket * LANES + lane) as u16)
    }

    /// Its bucket.
    #[inline]
    pub fn bucket(self) -> usize {
        usize::from(self.0) / LANES
    }

    /// Its place in the bucket.
    #[inline]
    pub fn lane(self) -> usize {
        usize::from(self.0) % LANES
    }
}

/// The hash of a key, as the history needs it.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    /// Where the key lies within the table's range of hashes.
    pub position: u32,
    /// Bits that are independent of `position`. The upper 48 are used.
    pub bits: u64,
}

impl Fingerprint {
    /// Which of so many `lines` holds the key's history.
    #[inline(always)]
    pub fn line(self, lines: usize) -> usize {
        reduce(self.position, lines)
    }
}

/// A shard's table, as the policy sees it. Readers may apply [`State::hit`] at any moment; losing
/// such a hit to `set_state` is harmless.
pub trait Table {
    /// The number of buckets, from 1 to [`MAX_BUCKETS`].
    fn buckets(&self) -> usize;
    /// The states of a bucket's slots. Vacant and missing slots have the default state.
    fn states(&self, bucket: usize) -> [State; LANES];
    /// The state of one slot.
    fn state(&self, slot: Slot) -> State;
    /// Changes the state of an occupied slot.
    fn set_state(&self, slot: Slot, state: State);
    /// The table's [`Policy::history_lines`](super::Policy::history_lines). They start as zeros.
    fn history(&self) -> &[HistoryLine];
    /// The word that each bucket keeps for the policy.
    fn spare_word(&self, bucket: usize) -> &Word;
    /// A hint that a bucket will be read soon. It may be past the last.
    fn prefetch_bucket(&self, _bucket: usize) {}
}

/// A shard at the moment of a decision.
#[derive(Clone, Copy, Debug)]
pub struct Situation {
    /// The tenant's time.
    pub now: Tick,
    /// The shard's entries.
    pub entries: usize,
    /// The bytes that they take.
    pub bytes: usize,
    /// Whether bytes are what is scarce, rather than the number of entries.
    pub by_size: bool,
}

impl Situation {
    #[inline]
    pub(super) fn weight(self) -> u32 {
        (self.bytes / BYTES_PER_WEIGHT).min(1 << 30) as u32
    }
}
