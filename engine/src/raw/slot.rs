//! One slot of a table, and its atomic word.

use std::ops::{Deref, Range};

use floodwall_policies::eviction::{LANES, Slot, State};
use floodwall_policies::sizing::SLOTS;

use super::bucket::{Entry, Tags};
use super::table::{Table, atomic_at};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};

impl Table {
    /// Every slot.
    pub(super) fn slots(self) -> impl Iterator<Item = SlotRef> + Clone {
        self.slots_in(0..self.buckets())
    }

    /// The slots of some buckets.
    pub(super) fn slots_in(self, buckets: Range<usize>) -> impl Iterator<Item = SlotRef> + Clone {
        buckets.flat_map(move |bucket| self.bucket(bucket))
    }

    /// The slots of one.
    #[inline(always)]
    pub(super) fn bucket(self, bucket: usize) -> [SlotRef; SLOTS] {
        assert!(bucket < self.buckets());
        std::array::from_fn(|lane| SlotRef::of(self, bucket, lane))
    }

    /// A slot by its number.
    #[inline(always)]
    pub(super) fn slot(self, slot: Slot) -> SlotRef {
        assert!(slot.bucket() < self.buckets() && slot.lane() < SLOTS);
        SlotRef { table: self, number: slot.0.into() }
    }
}

/// Only the holder of the shard's lock changes which item it holds.
#[derive(Clone, Copy)]
pub(super) struct SlotRef {
    table: Table,
    /// As in a `Slot`. It is also the number of its word.
    number: usize,
}

impl SlotRef {
    /// # Safety
    ///
    /// The table must have this bucket, and `lane` must be below `SLOTS`.
    #[inline(always)]
    pub(super) unsafe fn new(table: Table, bucket: usize, lane: usize) -> Self {
        Self::of(table, bucket, lane)
    }

    #[inline(always)]
    fn of(table: Table, bucket: usize, lane: usize) -> Self {
        Self { table, number: bucket * LANES + lane }
    }

    #[inline(always)]
    pub(super) fn table(self) -> Table {
        self.table
    }

    #[inline(always)]
    pub(super) fn bucket(self) -> usize {
        self.number / LANES
    }

    #[inline(always)]
    pub(super) fn number(self) -> Slot {
        Slot(self.number as u16)
    }

    /// Acquire pairs with the release in `update`, so the item is completely written. Loom cannot miss
    /// it, since a reader passes the fence in `Index::is_current` before it looks at an item.
    #[inline(always)]
    pub(super) fn load(self) -> Entry {
        Entry(self.word().load(Acquire))
    }

    /// A reader's change of state. It fails, harmlessly, if anything else has changed the slot.
    #[inline]
    pub(super) fn offer_state(self, seen: Entry, state: State) {
        let _ =
            self.word().compare_exchange_weak(seen.0, seen.with(seen.address(), state).0, Relaxed, Relaxed);
    }

    /// Replaces the item or its state.
    #[inline(always)]
    pub(super) fn store(self, address: usize, state: State) {
        self.update(|entry| entry.with(address, state));
    }

    /// Returns the new word. Every store to a slot is a release, since readers may take its item from any of them.
    #[inline(always)]
    pub(super) fn update(self, change: impl FnOnce(Entry) -> Entry) -> Entry {
        let word = self.word();
        let entry = change(Entry(word.load(Relaxed)));
        word.store(entry.0, Release);
        entry
    }

    /// Changes the tags of its bucket. `change` is also given its lane.
    #[inline(always)]
    pub(super) fn update_tags(self, change: impl FnOnce(Tags, usize) -> Tags) {
        // SAFETY: the slot's bucket is one of the table's.
        let word = unsafe { self.table.tag_word(self.bucket()) };
        word.store(change(Tags(word.load(Relaxed)), self.number % LANES).0, Relaxed);
    }

    #[inline(always)]
    pub(super) fn address(self) -> usize {
        self.table.bucket_address(0) + self.number * size_of::<u64>()
    }

    #[inline(always)]
    fn word(self) -> impl Deref<Target = AtomicU64> {
        // SAFETY: the word lies in memory that a table had.
        unsafe { atomic_at(self.address()) }
    }
}
