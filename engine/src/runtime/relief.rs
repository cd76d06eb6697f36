//! Finding physical memory. Tenants' room is settled first, in the ledger, so there is nearly
//! always enough: it is just in the wrong form. From the cheapest step to the dearest, that means
//! freeing debris, releasing warm memory, reclaiming what lanes hold, and compacting. Only when none
//! of these helps is anything more evicted.

use std::io;

use floodwall_allocator::{Goal, Shortage};

use super::Core;
use crate::Error;
use crate::raw::memory::Shortfall;
use crate::store::Store;

/// The most that a write compacts ahead of need, unless it is larger itself. Few long steps leave
/// more writes undisturbed than many short ones would. But slabs that are emptied early take up
/// headroom, so that holes are smaller and compaction copies more.
const BURST: usize = 128 << 10;
/// The bytes that one step of a waiting write, or of the housekeeper, compacts.
pub(super) const STEP: usize = 64 << 10;

/// What a step towards memory came to.
pub(crate) enum Relief {
    /// It is worth trying to allocate again.
    Progress,
    /// Only evicting about this many bytes can help.
    Evict(usize),
    /// Readers pin so much that evicting would drain the cache, and still not help.
    Pinned,
}

impl Core {
    /// Does a write's share of the work that it has caused. The caller holds no lock.
    #[inline(always)]
    pub(crate) fn after_write(&self, bytes: usize) {
        if let Some(shortage) = self.memory.budget.shortage() {
            self.assist(shortage, bytes);
        }
        self.call_housekeeper();
    }

    #[cold]
    fn assist(&self, shortage: Shortage, bytes: usize) {
        let memory = &self.memory;
        let Some(mut compactor) = self.compactor.try_lock() else { return };
        let (budget, slab) = (&memory.budget, memory.items.geometry().slab());
        let burst = budget.low_water().min(BURST);
        for _ in 0..=burst.max(bytes) / slab {
            let working = match shortage {
                Shortage::Slabs if compactor.is_busy() => compactor.step(self, Goal::Slab, slab),
                Shortage::Bytes if compactor.is_busy() => compactor.step(self, Goal::Release, slab),
                Shortage::Slabs => {
                    memory.items.usage().warm_slabs < burst + 2 * slab
                        && budget.available() < memory.items.slab_growth()
                        && (self.release_for_slab(slab, budget.low_water())
                            || compactor.step(self, Goal::Slab, 2 * slab))
                }
                Shortage::Bytes => {
                    budget.available() + memory.items.usage().warm_runs < budget.low_water()
                        && (self.release(1) > 0 || compactor.step(self, Goal::Release, slab))
                }
            };
            if !working {
                return budget.settle(shortage);
            }
        }
        if shortage == Shortage::Slabs && !compactor.is_busy() {
            budget.settle(shortage); // There are enough for a while.
        }
    }

    /// Takes one step towards the memory that was lacking. Bytes are charged to the budget as they
    /// come free, and kept in `saved`. `reclaimed` says whether lanes have been asked for theirs.
    pub(crate) fn relieve(
        &self,
        shortfall: Shortfall,
        saved: &mut usize,
        reclaimed: &mut bool,
    ) -> Result<Relief, Error> {
        let (memory, slab) = (&self.memory, self.memory.items.geometry().slab());
        let (goal, missing, found) = match shortfall {
            Shortfall::Map(bytes, code) => {
                let error = code.map_or(io::ErrorKind::OutOfMemory.into(), io::Error::from_raw_os_error);
                return Err(Error::AddressSpace { bytes, source: error.into() });
            }
            Shortfall::Slab => (Goal::Slab, slab, self.release_for_slab(usize::MAX, 0)),
            Shortfall::Bytes(bytes) => {
                self.release(bytes.saturating_sub(*saved + memory.budget.available()));
                *saved += memory.budget.charge_between(0, bytes.saturating_sub(*saved)).unwrap_or(0);
                (Goal::Release, bytes.saturating_sub(*saved), *saved >= bytes)
            }
        };
        if found {
            return Ok(Relief::Progress);
        }
        let debris = memory.clear_debris();
        if !std::mem::replace(reclaimed, true) || (debris && !memory.has_debris()) {
            memory.reclaim(true);
            return Ok(Relief::Progress);
        }
        if self.compactor.lock().step(self, goal, STEP) || debris {
            return Ok(Relief::Progress);
        }

        let (limit, usage) = (memory.budget.limit(), memory.items.usage());
        if goal == Goal::Slab && usage.warm_slabs > 0 {
            return Ok(Relief::Progress); // Another thread's step has just freed it.
        }
        let wasted = usage.holes + usage.warm_slabs > limit / 16 + self.ledger.headroom();
        Ok(if wasted && self.blocked_by_pins() > limit / 4 {
            Relief::Pinned
        } else {
            Relief::Evict(missing.max(slab))
        })
    }

    /// Gives about `bytes` of warm memory to the operating system, and returns how much went.
    pub(super) fn release(&self, bytes: usize) -> usize {
        let (items, mut released) = (&self.memory.items, self.release_tables(bytes));
        released += items.release_slabs(bytes.saturating_sub(released));
        released + items.release_runs(bytes.saturating_sub(released))
    }

    fn release_tables(&self, bytes: usize) -> usize {
        let released = self.memory.tables.release_runs(bytes);
        released + self.memory.tables.release_slabs(bytes.saturating_sub(released))
    }

    /// Releases up to `most` bytes, if slab memory can then grow with `spare` bytes left over.
    fn release_for_slab(&self, most: usize, spare: usize) -> bool {
        let (memory, tables) = (&self.memory, self.memory.tables.usage());
        let warm = memory.items.usage().warm_runs + tables.warm_runs + tables.warm_slabs;
        let missing =
            (memory.budget.used() + memory.items.slab_growth()).saturating_sub(memory.budget.limit());
        missing == 0
            || (missing + spare <= warm && {
                let bytes = missing.min(most);
                let released = self.release_tables(bytes);
                released + memory.items.release_runs(bytes.saturating_sub(released)) > 0
            })
    }

    /// The memory that cannot be put to another use while readers hold on.
    pub(crate) fn blocked_by_pins(&self) -> usize {
        self.memory.items.pinned_bytes(&self.memory.pins()).max(self.memory.pinned_bytes())
    }

    /// The memory that no eviction can free for an entry of `size` in `store`.
    pub(crate) fn out_of_reach(&self, store: &Store, size: usize) -> usize {
        let pinned = self.blocked_by_pins();
        if size + pinned + self.ledger.reserved() <= self.ledger.ceiling() {
            return pinned;
        }
        let others = self.stores().filter(|other| !std::ptr::eq(&**other, store));
        pinned.max(others.map(|other| other.account.granted().min(other.account.kept())).sum())
    }

    /// Charges the budget for a tenant's record: within the limit if memory can be found.
    pub(crate) fn charge_record(&self, bytes: usize) {
        let (mut saved, mut reclaimed) = (0, false);
        while saved < bytes && self.ledger.budget() > 0 {
            match self.relieve(Shortfall::Bytes(bytes), &mut saved, &mut reclaimed) {
                Ok(Relief::Progress) => {}
                Ok(Relief::Evict(bytes)) if self.evict(bytes) => self.memory.reclaim(true),
                _ => break,
            }
        }
        self.memory.budget.overdraw(bytes - saved);
    }

    /// Brings resident memory under the ledger's limit, as far as readers allow.
    pub(super) fn squeeze(&self) {
        let mut reclaimed = false;
        while let excess @ 1.. = self.memory.budget.used().saturating_sub(self.ledger.resident_limit()) {
            let wanted = Shortfall::Bytes(excess.min(16 * STEP) + self.memory.budget.available());
            let mut saved = 0;
            let relief = self.relieve(wanted, &mut saved, &mut reclaimed);
            self.memory.budget.refund(saved);
            match relief {
                Ok(Relief::Progress) => {}
                Ok(Relief::Evict(bytes)) if self.evict(bytes.min(STEP)) => self.memory.reclaim(true),
                _ => break,
            }
        }
    }
}
