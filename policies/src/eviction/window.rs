//! The queue of new entries.

use super::{Slot, Table, history};

/// Slots that the queue holds per bucket: a word's worth, about three quarters of the entries.
const PER_WORD: usize = 4;

/// A ring of slots, oldest first, in the policy's words after the history. An entry that is hit or
/// removed keeps its place until its turn, so the length measures how long a stay is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    head: u16,
    len: u16,
}

impl Window {
    #[inline]
    pub(super) fn words(buckets: usize) -> usize {
        buckets
    }

    #[inline]
    pub(super) fn capacity(buckets: usize) -> usize {
        Self::words(buckets) * PER_WORD
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    /// The slot that is `nth` in line.
    #[inline]
    pub(super) fn get(&self, table: &impl Table, nth: usize) -> Option<Slot> {
        let (word, shift) = self.place(table, nth);
        (nth < self.len()).then(|| Slot((table.word(word) >> shift) as u16))
    }

    #[inline]
    pub(super) fn push(&mut self, table: &impl Table, slot: Slot) {
        debug_assert!(self.len() < Self::capacity(table.buckets()));
        let (word, shift) = self.place(table, self.len());
        table.set_word(word, table.word(word) & !(0xFFFF << shift) | u64::from(slot.0) << shift);
        self.len += 1;
    }

    #[inline]
    pub(super) fn pop(&mut self, table: &impl Table) -> Option<Slot> {
        let slot = self.get(table, 0)?;
        self.head = self.wrap(table, 1) as u16;
        self.len -= 1;
        Some(slot)
    }

    #[inline]
    fn wrap(&self, table: &impl Table, nth: usize) -> usize {
        let at = usize::from(self.head) + nth;
        at.checked_sub(Self::capacity(table.buckets())).unwrap_or(at)
    }

    #[inline]
    fn place(&self, table: &impl Table, nth: usize) -> (usize, usize) {
        let at = self.wrap(table, nth);
        (history::lines(table.buckets()) * history::LINE_WORDS + at / PER_WORD, at % PER_WORD * 16)
    }
}
