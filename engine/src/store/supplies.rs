//! What a write gathers while it holds no lock.
//!
//! The listeners and destructors of what it evicts wait until it is done, since they may write too, and
//! need the same room. They run sooner only where memory depends on it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Store;
use super::account::{Grant, Room, Scarce};
use crate::Error;
use crate::limits::TIMEOUT;
use crate::raw::draft::Draft;
use crate::raw::memory::Shortfall;
use crate::raw::nesting::Nesting;
use crate::raw::pending::Pending;
use crate::raw::table::Build;
use crate::runtime::Relief;
use crate::sync::thread::yield_now;

/// How often a write that is alone and finds no room looks again, in case a reader was passing.
const LAST_LOOKS: u32 = 3;

/// Why an attempt to write has to be made again.
#[derive(Clone, Copy, Debug)]
pub(super) enum Need {
    /// It does not: the write is not to take effect.
    Nothing,
    /// None has been made. If the entry is too large for the headroom, room must be made before it is placed.
    Advance,
    /// Physical memory.
    Memory(Shortfall),
    /// Room from other shards or tenants.
    Room(Room),
    /// The shard has earned a claim of this many bytes on other tenants.
    Claim(usize),
    /// Entries elsewhere have ended, and should go before a live one does.
    Reaping(Scarce),
    /// A table of another size, or one that is `timed`.
    Table { timed: bool },
    /// The value that was to be written in place, and never will be.
    Value,
}

/// Why a write stores nothing.
pub(super) enum Refusal {
    /// The cache or the tenant is set to hold nothing, or there is no value.
    Needless,
    Failed(Error),
}

impl Refusal {
    /// `Ok(false)` for "not stored", or the error.
    pub(super) fn into_result(self) -> Result<bool, Error> {
        match self {
            Self::Needless => Ok(false),
            Self::Failed(error) => Err(error),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Room and memory that are set aside for one entry. Dropping them gives back what was not used.
pub(super) struct Supplies<'a> {
    store: &'a Store,
    /// What the entry is charged.
    pub(super) size: usize,
    pub(super) grant: Grant<'a>,
    /// Charged to the budget.
    pub(super) saved: usize,
    /// `None` until the first attempt has failed.
    effort: Option<Effort>,
    ban: Nesting,
}

#[derive(Default)]
struct Effort {
    reclaimed: bool,
    looks: u32,
    waits: u32,
    deadline: Option<Instant>,
}

impl<'a> Supplies<'a> {
    pub(super) fn new(store: &'a Store, size: usize, grant: Grant<'a>) -> Self {
        Self { store, size, grant, saved: 0, effort: None, ban: Nesting::forbid() }
    }

    /// Lets listeners and destructors run while the result lasts, and leaves them the tenant's room.
    /// They get the pool's too, if most of it is held for us and by the large values that they are to see.
    fn admit_users_code(&mut self) -> Nesting {
        let (core, grant) = (&self.store.core, &mut self.grant);
        match core.memory.pinned_bytes() {
            pinned @ 1.. if pinned + grant.pool > core.ledger.ceiling() / 2 => grant.release(),
            _ => grant.release_own(),
        }
        self.ban.lift()
    }

    /// Works on `need` until another attempt is worth making.
    pub(super) fn provide(&mut self, need: Need) -> Result<(), Refusal> {
        self.begin()?;
        match need {
            Need::Advance => self.advance(),
            Need::Memory(shortfall) => self.relieve(shortfall),
            Need::Room(room) => self.secure(room),
            Need::Reaping(scarce) => {
                self.store.reap_overdue(scarce);
                Ok(())
            }
            Need::Value => Err(Refusal::Needless),
            Need::Nothing | Need::Table { .. } | Need::Claim(_) => unreachable!("the store sees to these"),
        }
    }

    /// Gives a run its memory. The user's code may be what writes its value.
    pub(super) fn place_run(&mut self, pending: &mut Pending<'_, '_, impl Draft>) -> Result<bool, Shortfall> {
        let _admitted = self.ban.lift();
        pending.place_run(&mut self.saved)
    }

    /// Refuses an entry that can never be stored, before anything is evicted for it.
    pub(super) fn begin(&mut self) -> Result<(), Refusal> {
        let (store, size) = (self.store, self.size);
        let (budget, limit) = (store.core.ledger.budget(), store.account.limit());
        let least_table = store.core.memory.table_charge(Build { buckets: 1, timed: true });
        let room = store.core.ledger.ceiling().saturating_sub(store.core.memory.bookkeeping() + least_table);
        if store.is_closed() {
            return Err(Error::TenantRemoved.into());
        } else if store.holds_nothing() {
            return Err(Refusal::Needless);
        } else if size + least_table + store.account.record_bytes() > limit {
            return Err(Error::OverLimit { size, limit }.into());
        } else if size > room {
            return Err(Error::OverBudget { size, room, budget }.into());
        }
        if self.effort.is_none() {
            self.effort = Some(Effort::default());
            store.core.gathering.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Evicts for a large entry, unless pins or reservations would make that futile.
    fn advance(&mut self) -> Result<(), Refusal> {
        let (store, core) = (self.store, &self.store.core);
        if core.memory.pinned_bytes() > 0 {
            let _admitted = self.admit_users_code();
            core.memory.reclaim(false);
        }
        if self.size > core.free_pool()
            && self.size + core.out_of_reach(store, self.size) > core.ledger.ceiling()
        {
            return Err(self.no_room());
        }
        loop {
            self.grant.pool += core.take_from_pool(self.size.saturating_sub(self.grant.pool));
            let Some(bytes) = self.size.checked_sub(self.grant.pool).filter(|&bytes| bytes > 0) else {
                return Ok(());
            };
            let after = store.account.granted() - self.grant.own + self.size;
            if !store.reap_overdue(Scarce::Pool) && !store.borrow(&mut self.grant, bytes, after, false) {
                self.wait(Scarce::Pool)?;
            }
            let _admitted = self.admit_users_code();
            core.memory.run_destructors();
        }
    }

    /// Evicts until the grant covers `room`.
    fn secure(&mut self, room: Room) -> Result<(), Refusal> {
        let store = self.store;
        loop {
            let entries = if store.counts_entries() { room.entries } else { 0 };
            let Err(scarce) = self
                .grant
                .raise_entries(entries)
                .and_then(|()| self.grant.raise_bytes(room.bytes, room.bytes))
            else {
                return Ok(());
            };
            let after = store.account.granted() - self.grant.own + room.bytes;
            let found = match scarce {
                _ if store.reap_overdue(scarce) => true,
                Scarce::Entries => self.evict_own(Room { bytes: 0, entries }),
                Scarce::Limit => self.evict_own(Room {
                    bytes: after.saturating_sub(store.account.limit()).clamp(1, room.bytes),
                    entries: 0,
                }),
                Scarce::Pool => {
                    let missing = room.bytes.saturating_sub(self.grant.pool + store.core.free_pool());
                    store.borrow(&mut self.grant, missing.max(1), after, false)
                }
            };
            if !found {
                self.wait(scarce)?;
            }
        }
    }

    fn evict_own(&mut self, room: Room) -> bool {
        let freed = self.store.surrender(room);
        let found = !freed.is_empty();
        self.grant.absorb(freed);
        found
    }

    /// Takes a step towards the physical memory that was lacking.
    fn relieve(&mut self, shortfall: Shortfall) -> Result<(), Refusal> {
        let (store, admitted) = (self.store, self.admit_users_code());
        let effort = self.effort.as_mut().expect("the effort has begun");
        let relief = store.core.relieve(shortfall, &mut self.saved, &mut effort.reclaimed)?;
        drop(admitted);
        match relief {
            Relief::Progress => Ok(()),
            Relief::Evict(bytes)
                if store.borrow(&mut store.grant(), bytes, store.account.granted(), true) =>
            {
                let _admitted = self.admit_users_code();
                store.core.memory.reclaim(true);
                Ok(())
            }
            Relief::Evict(_) => self.wait(Scarce::Pool),
            Relief::Pinned => Err(self.no_room()),
        }
    }

    /// There is nothing left to evict. Other writes may be holding what we need, or waiting for
    /// what we hold; so let go of it, and come back after a random time.
    fn wait(&mut self, scarce: Scarce) -> Result<(), Refusal> {
        let core = &self.store.core;
        self.grant.release();
        core.memory.budget.refund(std::mem::take(&mut self.saved));
        let _admitted = self.admit_users_code();
        self.store.tidy();
        core.memory.reclaim(true);

        let effort = self.effort.as_mut().expect("the effort has begun");
        let alone = core.gathering.fetch_sub(1, Relaxed) == 1;
        // Only pins, reservations and records can keep memory from us for good. If they are few, it
        // is in the hands of a thread that is freeing it, and may not be running.
        let held = core.blocked_by_pins() + core.ledger.reserved() + core.memory.bookkeeping();
        let give_up = if alone && scarce == Scarce::Pool && self.size + held > core.ledger.ceiling() / 2 {
            effort.looks += 1;
            yield_now();
            effort.looks > LAST_LOOKS
        } else {
            effort.waits += 1;
            std::thread::sleep(Duration::from_micros(fastrand::u64(..10 << effort.waits.min(12))));
            Instant::now() > *effort.deadline.get_or_insert_with(|| Instant::now() + TIMEOUT)
        };
        core.gathering.fetch_add(1, Relaxed);
        if give_up { Err(self.no_room()) } else { self.begin() }
    }

    fn no_room(&self) -> Refusal {
        let core = &self.store.core;
        let (pinned, reserved, budget) =
            (core.blocked_by_pins(), core.ledger.reserved(), core.ledger.budget());
        Error::NoRoom { size: self.size, pinned, reserved, budget }.into()
    }
}

impl Drop for Supplies<'_> {
    fn drop(&mut self) {
        self.store.core.memory.budget.refund(self.saved);
        self.grant.release();
        self.store.core.gathering.fetch_sub(usize::from(self.effort.is_some()), Relaxed);
        let _admitted = self.ban.lift();
        self.store.core.memory.run_destructors();
    }
}

impl Store {
    /// Charges the tenant for `bytes` that it keeps outside its shards, and evicts to make room.
    /// Returns `false` if caching is off.
    pub(crate) fn charge_records(&self, bytes: usize) -> Result<bool, Error> {
        let mut supplies = Supplies::new(self, bytes, self.grant());
        if let Err(refusal) = supplies.provide(Need::Room(Room { bytes, entries: 0 })) {
            return refusal.into_result();
        }
        supplies.grant.spend_on_records(bytes);
        drop(supplies); // Listeners must be free to run, since what they are to see takes memory.
        self.core.charge_record(bytes);
        self.core.memory.add_bookkeeping(bytes);
        Ok(true)
    }

    pub(crate) fn refund_records(&self, bytes: usize) {
        self.grant().recover_from_records(bytes);
        self.core.memory.remove_bookkeeping(bytes);
    }
}
