//! The queue of new entries.

use super::{Size, Slot, Table, Word};

/// A place holds a slot's number, and above it the entry's size. Three fit in a word, and the ring
/// has a word for each bucket: room for about two thirds of the entries.
const PLACE_BITS: u32 = 21;
const PLACES_PER_WORD: u16 = 3;
const PLACE: u64 = (1 << PLACE_BITS) - 1;

/// A place in the ring: four times its word, counted from the table's last, plus its place there.
#[derive(Clone, Copy, Debug, Default)]
struct Cursor(u16);

impl Cursor {
    #[inline(always)]
    fn next(self, table: &impl Table) -> Self {
        let next = self.0 + 1 + u16::from(self.0 % 4 == PLACES_PER_WORD - 1);
        Self(if usize::from(next / 4) == Window::words(table.buckets()) { 0 } else { next })
    }

    #[inline(always)]
    fn locate(self, table: &impl Table) -> (&Word, u32) {
        let words = table.words();
        (&words[words.len() - 1 - usize::from(self.0 / 4)], u32::from(self.0 % 4) * PLACE_BITS)
    }

    #[inline(always)]
    fn read(self, table: &impl Table) -> (Slot, Size) {
        let (word, shift) = self.locate(table);
        let place = word.get() >> shift & PLACE;
        (Slot(place as u16), Size((place >> 16) as u16))
    }
}

/// A ring of slots, oldest first, in the policy's words after the history. An entry that is hit or
/// removed keeps its place until its turn, so the ring's length measures how long a stay is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    head: Cursor,
    tail: Cursor,
    len: u16,
    /// The sum of `Size::weight` over the places.
    weight: u32,
}

impl Window {
    #[inline(always)]
    pub(super) fn words(buckets: usize) -> usize {
        buckets
    }

    #[inline(always)]
    pub(super) fn len(&self) -> u32 {
        self.len.into()
    }

    #[inline(always)]
    pub(super) fn weight(&self) -> u32 {
        self.weight
    }

    #[inline(always)]
    pub(super) fn is_full(&self, table: &impl Table) -> bool {
        usize::from(self.len) == Self::words(table.buckets()) * usize::from(PLACES_PER_WORD)
    }

    /// The oldest slot. Starts to fetch the bucket of the one after it.
    #[inline(always)]
    pub(super) fn peek(&self, table: &impl Table) -> Option<Slot> {
        table.prefetch_bucket(self.head.next(table).read(table).0.bucket());
        (self.len > 0).then(|| self.head.read(table).0)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, table: &impl Table, slot: Slot, size: Size) {
        debug_assert!(!self.is_full(table));
        let ((word, shift), place) = (self.tail.locate(table), u64::from(size.0) << 16 | u64::from(slot.0));
        word.set(word.get() & !(PLACE << shift) | place << shift);
        self.tail = self.tail.next(table);
        self.len += 1;
        self.weight += size.weight();
    }

    #[inline(always)]
    pub(super) fn pop(&mut self, table: &impl Table) -> Option<Slot> {
        self.len = self.len.checked_sub(1)?;
        let (slot, size) = self.head.read(table);
        self.head = self.head.next(table);
        self.weight -= size.weight();
        Some(slot)
    }
}
