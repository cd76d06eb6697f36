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
use super::{Fingerprint, Table, Word};
use crate::reduce;

pub(super) const LINE_WORDS: usize = 8;
const BUCKETS_PER_LINE: u16 = 5;

const GHOST_WORDS: usize = 5;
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
    usize::from((buckets as u16).div_ceil(BUCKETS_PER_LINE))
}

/// What was remembered of a missed key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Past {
    pub(super) uses: u16,
    /// The ticks since its last use, if it has a ghost.
    pub(super) gap: Option<u16>,
    pub(super) shadowed: bool,
}

/// The line that holds a key's history.
#[inline(always)]
pub(super) fn line_of(key: Fingerprint, buckets: usize) -> usize {
    reduce(key.position, lines(buckets))
}

/// Where one key's history lies.
pub(super) struct Place<'a> {
    line: &'a [Word; LINE_WORDS],
    bits: u64,
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub(super) fn new(key: Fingerprint, table: &'a impl Table) -> Self {
        Self { line: &table.words().as_chunks().0[line_of(key, table.buckets())], bits: key.bits }
    }

    /// Looks a missed key up, and frees its ghost and its shadow.
    #[inline(always)]
    pub(super) fn recall(&self, now: Tick) -> Past {
        let count = |row: usize| self.line[SKETCH_WORDS[row]].get() >> self.counter(row) & 15;
        let mut past = Past { uses: count(0).min(count(1)) as u16, gap: None, shadowed: false };

        let (word, pair, print) = self.ghost();
        let ghosts = word.get();
        let holds = |way: u64| ghosts >> way & 0xFFFF & !GHOST_STAMP == print;
        if holds(pair) | holds(pair + 16) {
            let way = pair + 16 * u64::from(!holds(pair));
            past.uses = (past.uses + 1).min(MAX_USES);
            past.gap = Some((u64::from(now.0).wrapping_sub(ghosts >> way) & GHOST_STAMP) as u16);
            word.set(ghosts & !(0xFFFF << way));
        }

        let (word, cell, print) = self.shadow();
        if word.get() >> cell & 0xFFFF == print && self.is_sampled() {
            past.shadowed = true;
            word.set(word.get() & !(0xFFFF << cell));
        }
        past
    }

    /// Records the shard's `count`th eviction. A resident key's uses are counted in its slot, and
    /// reach the sketch only here.
    #[inline(always)]
    pub(super) fn record(&self, state: State, count: u64) {
        let halve = count.is_multiple_of(HALVE_EVERY);
        if halve | (state.uses() > 0) {
            for (row, word) in SKETCH_WORDS.into_iter().enumerate() {
                let (word, at) = (&self.line[word], self.counter(row));
                let counters = if halve { word.get() >> 1 & 0x7777_7777_7777_7777 } else { word.get() };
                word.set(counters + (u64::from(state.uses()).saturating_sub(counters >> at & 15) << at));
            }
        }

        // Random replacement lets some ghosts and shadows outlast a loop longer than the history.
        let coins = count ^ self.bits >> 14;
        if state.is_in(Zone::Window) {
            let (word, pair, print) = self.ghost();
            let ghosts = word.get();
            let taken = |way: u64| ghosts >> (pair + way) & 0xFFFF != 0;
            let way = pair + 16 * u64::from(taken(0) & (!taken(16) | (coins & 1 == 0)));
            word.set(ghosts & !(0xFFFF << way) | (print | u64::from(state.0) & GHOST_STAMP) << way);
        }

        // Whether a key is sampled cannot be predicted, so this has no branch.
        let (word, cell, print) = self.shadow();
        let old = word.get() >> cell & 0xFFFF;
        let replace = self.is_sampled() & ((old == 0) | (coins & 2 == 0));
        word.set(word.get() ^ std::hint::select_unpredictable(replace, old ^ print, 0) << cell);
    }

    /// The bit offset of the key's counter in a sketch row.
    #[inline]
    fn counter(&self, row: usize) -> u64 {
        (self.bits >> (56 + 4 * row) & 15) * 4
    }

    /// The word and bit offset of the key's pair of ghosts, and its fingerprint there. 0 is free.
    #[inline]
    fn ghost(&self) -> (&'a Word, u64, u64) {
        let word = reduce((self.bits >> 24) as u32, GHOST_WORDS);
        (
            &self.line[word],
            self.bits >> 30 & 32,
            (self.bits >> 32 & 0xFFFF & !GHOST_STAMP).max(GHOST_STAMP + 1),
        )
    }

    /// The word and bit offset of the key's shadow, and its fingerprint there. 0 is free.
    #[inline]
    fn shadow(&self) -> (&'a Word, u64, u64) {
        (&self.line[SHADOW_WORD], (self.bits >> 32 & 3) * 16, self.bits >> 16 & 0xFFFF | 1)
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
            new.words()[line as usize * LINE_WORDS + word].set(old.words()[source * LINE_WORDS + word].get());
        }
    }
}
