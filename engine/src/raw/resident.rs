//! One slot of a locked shard, with an item or waiting for one.

use floodwall_allocator::Class;
use floodwall_policies::eviction::{Size, Slot, State};

use super::draft::Draft;
use super::item::{Footprint, Item};
use super::notice::Cause;
use super::pending::Pending;
use super::shard::Locked;
use super::slot::SlotRef;

/// It borrows the whole shard, so the item stays in its slot until this is spent.
pub(crate) struct Resident<'s, 'a, 'm> {
    pub(super) shard: &'s mut Locked<'a, 'm>,
    pub(super) slot: SlotRef,
    pub(super) item: Item<'s>,
    pub(super) placement: (Footprint, Option<Class>),
}

impl Resident<'_, '_, '_> {
    #[inline(always)]
    pub(crate) fn item(&self) -> Item<'_> {
        self.item
    }

    #[inline(always)]
    pub(crate) fn charge(&self) -> usize {
        self.placement.0.charge
    }

    /// What its shard has been granted and does not use.
    #[inline(always)]
    pub(crate) fn spare_bytes(&self) -> usize {
        self.shard.shard.books.granted() - self.shard.used()
    }

    #[inline(always)]
    pub(super) fn hash(&self) -> u64 {
        self.shard.index.hasher.item(self.item)
    }

    #[inline(always)]
    pub(crate) fn into_slot(self) -> Slot {
        self.slot.number()
    }

    /// Publishes an item with the same key in its place. Neither is an absence.
    #[inline(always)]
    pub(crate) fn replace<D: Draft>(self, pending: &mut Pending<'_, '_, D>) {
        assert!(pending.is_for(self.shard.index));
        self.shard.shard.add(self.slot.number(), pending.item(), pending.footprint);
        let state =
            self.slot.load().state().overwritten(self.shard.index.now(), Size::of(pending.footprint.charge));
        self.slot.store(pending.publish(), state);
        self.retire(Cause::Replaced);
    }

    /// Its key has `hash`.
    #[inline(always)]
    pub(crate) fn remove(self, hash: u64, cause: Cause) {
        self.slot.vacate(hash);
        self.retire(cause);
    }

    /// The item has just been taken out of its slot.
    #[inline(always)]
    fn retire(self, cause: Cause) {
        let Self { shard: Locked { index, shard, lane, .. }, item, placement: (footprint, class), .. } = self;
        if let Some(listener) = index.listener() {
            lane.post(listener, item, cause, &index.memory);
        }
        shard.subtract(footprint);
        if item.header().is_absent() {
            shard.absences -= 1;
            shard.absence_bytes -= footprint.charge as u32;
        } else {
            *shard.books.departures.of(cause) += 1;
        }
        // SAFETY: we have unlinked it, and this is its placement.
        unsafe { lane.retire_placed(item.address(), footprint.charge, class) };
    }
}

/// A slot that the table and the policy have given to a new key.
#[must_use]
pub(crate) struct Vacancy<'s, 'a, 'm> {
    pub(super) shard: &'s mut Locked<'a, 'm>,
    pub(super) slot: SlotRef,
    pub(super) state: State,
}

impl Vacancy<'_, '_, '_> {
    /// Publishes that key's item.
    #[inline(always)]
    pub(crate) fn fill<D: Draft>(self, pending: &mut Pending<'_, '_, D>) {
        assert!(pending.is_for(self.shard.index));
        self.shard.shard.add(self.slot.number(), pending.item(), pending.footprint);
        self.slot.fill(pending.hash, pending.publish(), self.state);
    }
}
