//! The queue of new entries.

use super::state::Zone;
use super::{Slot, State, Table, Word};

/// The ring has a word for each bucket: room for all the entries of a half-full table.
const PLACES_PER_WORD: usize = 4;

/// A ring of slots, oldest first, in the buckets' spare words. An entry that is hit or
/// removed keeps its place until its turn, so the ring's length measures how long a stay is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    head: u16,
    tail: u16,
    len: u16,
}

impl Window {
    #[inline(always)]
    pub(super) fn capacity(table: &impl Table) -> usize {
        table.buckets() * PLACES_PER_WORD
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    #[inline(always)]
    pub(super) fn is_full(&self, table: &impl Table) -> bool {
        self.len() == Self::capacity(table)
    }

    /// The oldest slot.
    #[inline(always)]
    fn peek(&self, table: &impl Table) -> Option<Slot> {
        (self.len > 0).then(|| {
            let (word, shift) = locate(table, self.head);
            Slot((word.get() >> shift) as u16)
        })
    }

    #[inline(always)]
    pub(super) fn push(&mut self, table: &impl Table, slot: Slot) {
        debug_assert!(!self.is_full(table));
        let (word, shift) = locate(table, self.tail);
        word.set((word.get().rotate_right(shift) & !0xFFFF | u64::from(slot.0)).rotate_left(shift));
        self.tail = after(table, self.tail);
        self.len += 1;
    }

    /// Drops the oldest places until `keep` are left, or one has an entry that is still in the window.
    #[inline(always)]
    pub(super) fn pop(&mut self, table: &impl Table, keep: usize) -> Option<(Slot, State)> {
        while self.len() > keep {
            let slot = self.peek(table)?;
            self.head = after(table, self.head);
            self.len -= 1;
            let state = table.state(slot);
            if state.is_in(Zone::Window) {
                return Some((slot, state));
            }
        }
        None
    }

    /// Passes the entries of all but the newest `keep` places to the main region.
    #[inline(never)]
    pub(super) fn release(&mut self, table: &impl Table, keep: usize) {
        while let Some((slot, state)) = self.pop(table, keep) {
            table.set_state(slot, state.moved_to(Zone::Main));
        }
    }
}

/// The word and the bit offset of a place.
#[inline(always)]
fn locate(table: &impl Table, place: u16) -> (&Word, u32) {
    let bucket = usize::from(place) / PLACES_PER_WORD;
    table.prefetch_bucket(bucket + 2);
    (table.spare_word(bucket), u32::from(place) * u16::BITS % u64::BITS)
}

#[inline(always)]
fn after(table: &impl Table, place: u16) -> u16 {
    if usize::from(place) + 1 == Window::capacity(table) { 0 } else { place + 1 }
}
