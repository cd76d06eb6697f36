//! The tables that `clear` leaves behind, with their items still in them.

use std::sync::Arc;

use floodwall_policies::eviction::State;

use super::directory::Prefix;
use super::index::Index;
use super::item::Item;
use super::lane::Lane;
use super::memory::Memory;
use super::notice::{Cause, Listener};
use super::prefetch;
use super::slot::SlotRef;
use super::table::Table;

/// The buckets that one step empties.
const STEP: usize = 16;

/// A table that no index leads to. Its memory and its items' stay charged to the budget.
#[must_use]
pub(crate) struct Debris {
    table: Table,
    owner: u32,
    prefix: Prefix,
    /// The listener to tell, and the memory that it may have to keep.
    listener: Option<(Listener, Arc<Memory>)>,
    /// The buckets whose items have not been retired.
    left: usize,
}

impl Debris {
    /// # Safety
    ///
    /// The table must have left its index, whose version must have risen since.
    pub(super) unsafe fn new(table: Table, index: &Index, prefix: Prefix) -> Self {
        let listener = index.listener().map(|listener| (listener, Arc::clone(&index.memory)));
        Self { table, owner: index.owner, prefix, listener, left: table.buckets() }
    }

    /// Retires the item in `slot`, which is one of this table's.
    fn retire(&self, slot: SlotRef, lane: &mut Lane<'_>) {
        let address = slot.load().address();
        slot.store(0, State::default());
        // SAFETY: the item was unlinked with its table, and will not be seen there again.
        unsafe {
            if let Some((listener, memory)) = &self.listener {
                lane.post(listener.clone(), Item::at(address), Cause::Cleared, memory);
            }
            lane.retire(address);
        }
    }
}

impl Lane<'_> {
    /// Retires a small item, whose key has `hash`, ahead of its turn if it is in the debris.
    pub(crate) fn retire_from_debris(&mut self, item: Item<'_>, hash: u64) {
        let memory = self.memory;
        let all = memory.debris.lock();
        for debris in all
            .iter()
            .filter(|debris| debris.owner as usize == item.header().owner() && debris.prefix.contains(hash))
        {
            if let Some(slot) = debris.table.slot_of(item.address(), hash) {
                return debris.retire(slot, self);
            }
        }
    }
}

impl Memory {
    /// Takes over tables of this cache, to be freed a step at a time.
    pub(crate) fn add_debris(&self, debris: impl IntoIterator<Item = Debris>) {
        self.debris.lock().extend(debris);
        self.raise_signal();
    }

    pub(crate) fn has_debris(&self) -> bool {
        !self.debris.lock().is_empty()
    }

    /// Retires some items of the debris, and returns whether there was any. The caller holds no lock.
    pub(crate) fn clear_debris(&self) -> bool {
        let _spent; // It may hold the last reference to a listener, so it outlives the locks.
        let mut lane = self.background_lane();
        lane.run_destructors_on_release();
        let mut all = self.debris.lock();
        let Some(debris) = all.last_mut() else { return false };

        let (table, buckets) = (debris.table, debris.left.saturating_sub(STEP)..debris.left);
        debris.left = buckets.start;
        let occupied = table.slots_in(buckets).filter(|slot| slot.load().address() != 0);
        occupied.clone().for_each(|slot| prefetch(slot.load().address()));
        occupied.for_each(|slot| debris.retire(slot, &mut lane));
        if debris.left == 0 {
            _spent = all.pop();
            if all.is_empty() {
                all.shrink_to(4);
            }
            lane.free_table(table);
        }
        true
    }
}
