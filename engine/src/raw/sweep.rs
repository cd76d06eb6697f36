//! Finding a shard's entries by something other than their key.

use floodwall_policies::eviction::{Slot, State};
use floodwall_policies::expiry::NEVER;

use super::item::Item;
use super::notice::Cause;
use super::prefetch;
use super::shard::Locked;

impl Locked<'_, '_> {
    /// A time before which none of the shard's entries ends.
    #[inline]
    pub(crate) fn next_end(&self) -> u64 {
        self.shard.table.due_tree().map_or(NEVER, |tree| tree.earliest())
    }

    /// Looks at the bucket that is due first, if any is by `now`, and removes what has ended in it.
    pub(crate) fn reap(&mut self, now: u64) -> bool {
        let table = self.shard.table;
        let Some(tree) = table.due_tree().filter(|tree| tree.earliest() <= now) else { return false };
        let (bucket, mut next) = (tree.earliest_bucket(), NEVER);
        table.bucket(bucket).iter().for_each(|slot| prefetch(slot.load().address()));
        for slot in table.bucket(bucket).map(|slot| slot.number()) {
            match self.item(slot).and_then(Item::end) {
                Some(end) if end <= now => self.remove_unhashed(slot, Cause::Expired),
                end => next = next.min(end.unwrap_or(NEVER)),
            }
        }
        tree.set(bucket, next);
        true
    }

    /// Removes the next absence after the bucket `cursor`, which it moves on.
    pub(crate) fn evict_absence(&mut self, cursor: &mut u16) -> bool {
        let (table, from) = (self.shard.table, usize::from(*cursor).min(self.shard.table.buckets()));
        let mut slots = table.slots_in(from..table.buckets()).chain(table.slots_in(0..from));
        let Some(slot) = slots.find(|slot| slot.load().state().is_absence()).map(|slot| slot.number()) else {
            return false;
        };
        *cursor = slot.bucket() as u16 + 1;
        self.remove_unhashed(slot, Cause::Evicted);
        true
    }

    /// Visits each item, with its slot and its state.
    pub(crate) fn each_item(&self, mut visit: impl FnMut(Slot, Item<'_>, State)) {
        const AHEAD: usize = 32;
        let mut ahead = self.shard.table.slots().skip(AHEAD);
        for slot in self.shard.table.slots() {
            ahead.next().inspect(|slot| prefetch(slot.load().address()));
            self.item(slot.number()).inspect(|&item| visit(slot.number(), item, slot.load().state()));
        }
    }

    /// Has destructors and listeners run when the lane is let go. The caller holds no other lock.
    pub(crate) fn run_destructors_on_release(&mut self) {
        self.lane.run_destructors_on_release();
    }

    /// Removes the item in `slot`.
    pub(crate) fn remove_unhashed(&mut self, slot: Slot, cause: Cause) {
        let resident = self.resident(slot).expect("the slot is occupied");
        let hash = resident.hash();
        resident.remove(hash, cause);
    }
}
