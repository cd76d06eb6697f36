//! What the policy remembers about absent keys. All of it for one key lies in one cache line:
//!
//! ```text
//! words 0-5   ghosts: 24 evicted keys, each a fingerprint above the stamp of its last use
//! words 6-7   a count-min sketch: two rows of sixteen 4-bit counters
//! ```
//!
//! A ghost says how long a key has been away, and the sketch how much it was used. The sketch is
//! too small to tell new keys from old, so only a key with a ghost is looked up in it.

use super::state::{MAX_USES, State, Tick};
use super::{Fingerprint, Table, Word};
use crate::reduce;

/// A cache line of history.
pub type HistoryLine = [Word; 8];

const BUCKETS_PER_LINE: u32 = 5;

const GHOST_WORDS: usize = 6;
pub(super) const GHOSTS_PER_LINE: usize = 4 * GHOST_WORDS;
const GHOST_STAMP: u64 = 63;
/// A 1 in each of a word's four ghosts.
const WAYS: u64 = 0x0001_0001_0001_0001;
/// One new key in this many is mistaken for one of the four, by its ten bits of fingerprint.
pub(super) const MISTAKEN_EVERY: u16 = 256;

const SKETCH_WORDS: [usize; 2] = [6, 7];
/// Every this many evictions, the sketch rows about to be written are halved.
const HALVE_EVERY: u8 = 32;

/// This is `div_ceil`, in one multiplication.
#[inline]
pub(super) fn lines(buckets: usize) -> usize {
    reduce(u32::MAX / BUCKETS_PER_LINE + 1, buckets + BUCKETS_PER_LINE as usize - 1)
}

/// What was remembered of a missed key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Past {
    /// Its uses, counting this one.
    pub(super) uses: u16,
    /// The ticks since the last one.
    pub(super) gap: u16,
}

/// Where one key's history lies.
pub(super) struct Place<'a> {
    line: &'a HistoryLine,
    bits: u64,
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub(super) fn new(key: Fingerprint, table: &'a impl Table) -> Self {
        let lines = table.history();
        Self { line: &lines[key.line(lines.len())], bits: key.bits }
    }

    /// Looks a missed key up, and frees its ghost.
    #[inline(always)]
    pub(super) fn recall(&self, now: Tick) -> Option<Past> {
        let (word, print) = self.ghosts();
        let ghosts = word.get();
        let differences = (ghosts & !(GHOST_STAMP * WAYS)) ^ (print * WAYS);
        let matches = differences.wrapping_sub(WAYS) & !differences & WAYS << 15;
        if matches == 0 {
            return None;
        }
        let ghosts = ghosts.rotate_right(matches.trailing_zeros() - 15);
        word.set(ghosts & !0xFFFF);

        let count = |row: usize| self.line[SKETCH_WORDS[row]].get() >> self.counter(row) & 15;
        Some(Past {
            uses: (count(0).min(count(1)) as u16 + 1).min(MAX_USES),
            gap: (u64::from(now.0).wrapping_sub(ghosts) & GHOST_STAMP) as u16,
        })
    }

    /// Records the shard's `count`th eviction. A resident key's uses are counted in its slot, and
    /// reach the sketch only here.
    #[inline(always)]
    pub(super) fn record(&self, state: State, count: u8) {
        let halve = count.is_multiple_of(HALVE_EVERY);
        if halve | (state.uses() > 0) {
            for (row, word) in SKETCH_WORDS.into_iter().enumerate() {
                let (word, at) = (&self.line[word], self.counter(row));
                let counters = if halve { word.get() >> 1 & 0x7777_7777_7777_7777 } else { word.get() };
                word.set(counters + (u64::from(state.uses()).saturating_sub(counters >> at & 15) << at));
            }
        }

        // A ghost takes the lowest way, which is where `recall` leaves a free one. Failing that,
        // random replacement lets some ghosts outlast a loop longer than the history.
        let (word, print) = self.ghosts();
        let (ghosts, turn) = (word.get(), u32::from(count ^ (self.bits >> 16) as u8) & 48);
        let ghosts = std::hint::select_unpredictable(ghosts as u16 == 0, ghosts, ghosts.rotate_left(turn));
        word.set(ghosts & !0xFFFF | print | u64::from(state.0) & GHOST_STAMP);
    }

    /// The bit offset of the key's counter in a sketch row.
    #[inline]
    fn counter(&self, row: usize) -> u64 {
        (self.bits >> (32 + 4 * row) & 15) * 4
    }

    /// The word that may hold the key's ghost, and its fingerprint there. 0 is free.
    #[inline]
    fn ghosts(&self) -> (&'a Word, u64) {
        let word = reduce((self.bits >> 32) as u32, GHOST_WORDS);
        (&self.line[word], (self.bits >> 16 & 0xFFFF & !GHOST_STAMP).max(GHOST_STAMP + 1))
    }
}

/// Fills in the part of `new`'s history that `old` knows. Each table covers a range of hashes, given
/// as its start and its length; a line takes after the old one that held the middle of its range.
pub fn inherit_history(new: &impl Table, new_range: (u64, u64), old: &impl Table, old_range: (u64, u64)) {
    let (new, old) = (new.history(), old.history());
    for (nth, line) in (0..).zip(new) {
        let middle = new_range.0 + (2 * nth + 1) * new_range.1 / (2 * new.len() as u64);
        if let Some(offset) = middle.checked_sub(old_range.0).filter(|&offset| offset < old_range.1) {
            let source = &old[(offset * old.len() as u64 / old_range.1) as usize];
            line.iter().zip(source).for_each(|(to, from)| to.set(from.get()));
        }
    }
}
