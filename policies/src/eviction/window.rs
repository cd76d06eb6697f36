//! The queue of new entries.

use super::{Size, Slot, Table, history};

/// Places in the queue per bucket: a word's worth, which is about two thirds of the entries.
const PER_WORD: usize = 3;
/// A place holds a slot's number, and above it the entry's size.
const PLACE_BITS: usize = 21;
const PLACE: u64 = (1 << PLACE_BITS) - 1;

/// A ring of slots, oldest first, in the policy's words after the history. An entry that is hit or
/// removed keeps its place until its turn, so the ring's length measures how long a stay is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    head: u16,
    len: u16,
    /// The sum of `Size::weight` over the places.
    weight: u32,
}

impl Window {
    #[inline]
    pub(super) fn words(buckets: usize) -> usize {
        buckets
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub(super) fn weight(&self) -> u32 {
        self.weight
    }

    #[inline]
    pub(super) fn is_full(&self, table: &impl Table) -> bool {
        self.len() == capacity(table)
    }

    /// The slot that is `nth` in line.
    #[inline]
    pub(super) fn get(&self, table: &impl Table, nth: usize) -> Option<Slot> {
        (nth < self.len()).then(|| Slot(self.read(table, nth) as u16))
    }

    #[inline]
    pub(super) fn push(&mut self, table: &impl Table, slot: Slot, size: Size) {
        debug_assert!(!self.is_full(table));
        let ((word, shift), place) =
            (self.locate(table, self.len()), u64::from(size.0) << 16 | u64::from(slot.0));
        table.set_word(word, table.word(word) & !(PLACE << shift) | place << shift);
        self.len += 1;
        self.weight += size.weight();
    }

    #[inline]
    pub(super) fn pop(&mut self, table: &impl Table) -> Option<Slot> {
        self.len = self.len.checked_sub(1)?;
        let place = self.read(table, 0);
        self.head = self.wrap(table, 1) as u16;
        self.weight -= Size((place >> 16) as u16).weight();
        Some(Slot(place as u16))
    }

    #[inline]
    fn read(&self, table: &impl Table, nth: usize) -> u64 {
        let (word, shift) = self.locate(table, nth);
        table.word(word) >> shift & PLACE
    }

    #[inline]
    fn wrap(&self, table: &impl Table, nth: usize) -> usize {
        let at = usize::from(self.head) + nth;
        at.checked_sub(capacity(table)).unwrap_or(at)
    }

    #[inline]
    fn locate(&self, table: &impl Table, nth: usize) -> (usize, usize) {
        let at = self.wrap(table, nth) as u32;
        let (word, place) = (at / PER_WORD as u32, at % PER_WORD as u32);
        (history::lines(table.buckets()) * history::LINE_WORDS + word as usize, place as usize * PLACE_BITS)
    }
}

#[inline]
fn capacity(table: &impl Table) -> usize {
    Window::words(table.buckets()) * PER_WORD
}
