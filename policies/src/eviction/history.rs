//! What the policy remembers about absent keys. All of it for one key lies in one cache line:
//!
//! ```text
//! words 0-4   ghosts: ten pairs of keys that the window dropped, each a fingerprint and a stamp
//! word  5     shadows: four fingerprints, sampled from all evicted keys
//! words 6-7   a count-min sketch: two rows of sixteen 4-bit counters
//! ```
//!
//! Ghosts and the sketch decide admission. Shadows only measure what more memory would buy.

use super::state::{MAX_USES, State, Tick, Zone};
use super::{Fingerprint, Table};
use crate::reduce;

pub(super) const LINE_WORDS: usize = 8;
const BUCKETS_PER_LINE: usize = 5;

const GHOST_PAIRS: u64 = 10;
const GHOST_STAMP: u64 = 63;
const SHADOW_WORD: usize = 5;
const SKETCH_WORDS: [usize; 2] = [6, 7];

/// One key in this many can leave a shadow.
pub(super) const SHADOW_SAMPLING: usize = 2;
/// The evicted keys that one line's shadows stand for.
pub(super) const SHADOWED_PER_LINE: usize = 4 * SHADOW_SAMPLING;

/// Every this many evictions, the sketch rows about to be written are halved.
const HALVE_EVERY: u64 = 32;

#[inline]
pub(super) fn lines(buckets: usize) -> usize {
    buckets.div_ceil(BUCKETS_PER_LINE)
}

/// What was remembered of a missed key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Past {
    pub(super) uses: u16,
    /// The ticks since its last use, if it has a ghost.
    pub(super) gap: Option<u16>,
    pub(super) shadowed: bool,
}

/// Where one key's history lies.
pub(super) struct Place {
    line: usize,
    bits: u64,
}

impl Place {
    #[inline]
    pub(super) fn new(key: Fingerprint, buckets: usize) -> Self {
        Self { line: reduce(key.position, lines(buckets)) * LINE_WORDS, bits: key.bits }
    }

    #[inline]
    pub(super) fn first_word(&self) -> usize {
        self.line
    }

    /// Looks a missed key up, and frees its ghost and its shadow.
    #[inline]
    pub(super) fn recall(&self, table: &impl Table, now: Tick) -> Past {
        let count = |row: usize| table.word(self.line + SKETCH_WORDS[row]) >> self.counter(row) & 15;
        let mut past = Past { uses: count(0).min(count(1)) as u16, gap: None, shadowed: false };

        let (at, pair, print) = self.ghost();
        let ghosts = table.word(at);
        if let Some(way) =
            [pair, pair + 16].into_iter().find(|way| ghosts >> way & 0xFFFF & !GHOST_STAMP == print)
        {
            past.uses = (past.uses + 1).min(MAX_USES);
            past.gap = Some((u64::from(now.0).wrapping_sub(ghosts >> way) & GHOST_STAMP) as u16);
            table.set_word(at, ghosts & !(0xFFFF << way));
        }

        let (at, cell, print) = self.shadow();
        let shadows = table.word(at);
        if (shadows >> cell & 0xFFFF == print) & self.is_sampled() {
            past.shadowed = true;
            table.set_word(at, shadows & !(0xFFFF << cell));
        }
        past
    }

    /// Records the shard's `count`th eviction. A resident key's uses are counted in its slot, and
    /// reach the sketch only here.
    #[inline]
    pub(super) fn record(&self, table: &impl Table, state: State, count: u64) {
        for (row, word) in SKETCH_WORDS.into_iter().enumerate() {
            let (mut counters, at) = (table.word(self.line + word), self.counter(row));
            if count.is_multiple_of(HALVE_EVERY) {
                counters = counters >> 1 & 0x7777_7777_7777_7777;
            }
            let raise = u64::from(state.uses()).saturating_sub(counters >> at & 15);
            table.set_word(self.line + word, counters + (raise << at));
        }

        // Random replacement lets some ghosts and shadows outlast a loop longer than the history.
        let coins = (count ^ self.bits).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 62;
        if state.is_in(Zone::Window) {
            let (at, pair, print) = self.ghost();
            let ghosts = table.word(at);
            let taken = |way: u64| ghosts >> (pair + way) & 0xFFFF != 0;
            let way = pair + 16 * u64::from(taken(0) & (!taken(16) | (coins & 1 == 0)));
            table.set_word(at, ghosts & !(0xFFFF << way) | (print | u64::from(state.0) & GHOST_STAMP) << way);
        }

        let (at, cell, print) = self.shadow();
        let shadows = table.word(at);
        let replace = self.is_sampled() & ((shadows >> cell & 0xFFFF == 0) | (coins & 2 == 0));
        let mask = (0xFFFF * u64::from(replace)) << cell;
        table.set_word(at, shadows & !mask | (print << cell) & mask);
    }

    /// The bit offset of the key's counter in a sketch row.
    #[inline]
    fn counter(&self, row: usize) -> u64 {
        (self.bits >> (56 + 4 * row) & 15) * 4
    }

    /// The word and bit offset of the key's pair of ghosts, and its fingerprint there. 0 is free.
    #[inline]
    fn ghost(&self) -> (usize, u64, u64) {
        let pair = ((self.bits >> 48 & 0xFF) * GHOST_PAIRS) >> 8;
        let print = (self.bits >> 32 & 0xFFFF & !GHOST_STAMP).max(GHOST_STAMP + 1);
        (self.line + pair as usize / 2, pair % 2 * 32, print)
    }

    /// The word and bit offset of the key's shadow, and its fingerprint there. 0 is free.
    #[inline]
    fn shadow(&self) -> (usize, u64, u64) {
        (self.line + SHADOW_WORD, (self.bits >> 32 & 3) * 16, (self.bits >> 16 & 0xFFFF).max(1))
    }

    #[inline]
    fn is_sampled(&self) -> bool {
        ((self.bits >> 34) as usize).is_multiple_of(SHADOW_SAMPLING)
    }
}

/// Fills in the part of `new`'s history that `old` knows. Each table covers a range of hashes, given
/// as its start and its length; a line takes after the old one that held the middle of its range.
pub fn inherit_history(new: &impl Table, new_range: (u64, u64), old: &impl Table, old_range: (u64, u64)) {
    let (new_lines, old_lines) = (lines(new.buckets()) as u64, lines(old.buckets()) as u64);
    for line in 0..new_lines {
        let middle = new_range.0 + (2 * line + 1) * new_range.1 / (2 * new_lines);
        let Some(offset) = middle.checked_sub(old_range.0).filter(|&offset| offset < old_range.1) else {
            continue;
        };
        let source = (offset * old_lines / old_range.1) as usize;
        for word in 0..LINE_WORDS {
            new.set_word(line as usize * LINE_WORDS + word, old.word(source * LINE_WORDS + word));
        }
    }
}
