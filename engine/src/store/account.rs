//! Who may use how much. This decides evictions; whether memory is physically free is another
//! question, which [`Memory`](crate::raw::memory::Memory) answers.
//!
//! Bytes are granted down three levels, and each keeps a little spare so that most writes touch
//! only the lowest:
//!
//! ```text
//! ledger.granted  = Σ account.granted                          <= the ceiling
//! account.granted = its record + Σ books.granted + Σ grants    <= its limit
//! books.granted  >= what the shard uses
//! ```
//!
//! Entries are granted the same way, but only once a tenant has a `max_entries`. A shard has none spare
//! but for the few that it has evicted ahead of need.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::Store;
use crate::Departures;
use crate::config::Share;
use crate::raw::shard::Locked;
use crate::runtime::take_up_to;

/// The `max_entries` of a tenant that has never had one, and of one that no longer has.
const UNCOUNTED: usize = usize::MAX;
const UNBOUNDED: usize = usize::MAX - 1;

/// An amount of both things that a tenant can run out of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Room {
    pub(crate) bytes: usize,
    pub(crate) entries: usize,
}

/// What a write ran out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scarce {
    /// The tenant's `max_entries`.
    Entries,
    /// The tenant's `limit`.
    Limit,
    /// The memory that all tenants share.
    Pool,
}

/// A tenant's account. The counters guard no other memory.
pub(crate) struct Account {
    granted: AtomicUsize,
    entries: AtomicUsize,
    limit: AtomicUsize,
    max_entries: AtomicUsize,
    reserved: AtomicUsize,
    /// Its tickets in the roster's lottery, which follow `lendable` loosely.
    pub(crate) tickets: AtomicUsize,
    weight: AtomicU32,
    /// What it is charged for other than its shards: its record, settings, tags and filter.
    record_bytes: AtomicUsize,
}

impl Account {
    pub(super) fn new(share: Share, record_bytes: usize) -> Self {
        Self {
            granted: record_bytes.into(),
            entries: 0.into(),
            limit: share.limit.into(),
            max_entries: share.max_entries.map_or(UNCOUNTED, |most| most.min(UNBOUNDED)).into(),
            reserved: share.reserved.into(),
            tickets: 0.into(),
            weight: share.weight.into(),
            record_bytes: record_bytes.into(),
        }
    }

    /// Takes on all of `share` but its `max_entries`.
    pub(crate) fn assign(&self, share: Share) {
        self.limit.store(share.limit, Relaxed);
        self.reserved.store(share.reserved, Relaxed);
        self.weight.store(share.weight, Relaxed);
    }

    #[inline]
    pub(crate) fn granted(&self) -> usize {
        self.granted.load(Relaxed)
    }

    #[inline]
    pub(super) fn entries(&self) -> usize {
        self.entries.load(Relaxed)
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    #[inline]
    pub(super) fn max_entries(&self) -> usize {
        self.max_entries.load(Relaxed)
    }

    #[inline]
    pub(crate) fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    #[inline]
    pub(crate) fn weight(&self) -> usize {
        self.weight.load(Relaxed) as usize
    }

    #[inline]
    pub(crate) fn record_bytes(&self) -> usize {
        self.record_bytes.load(Relaxed)
    }

    /// What other tenants could ever take from this one.
    #[inline]
    pub(crate) fn lendable(&self) -> usize {
        self.granted().saturating_sub(self.kept())
    }

    /// What they could not, if it has that much.
    #[inline]
    pub(crate) fn kept(&self) -> usize {
        self.reserved().max(self.record_bytes())
    }

    /// What the tenant has beyond its limits, after they were lowered.
    pub(super) fn excess(&self) -> Option<Room> {
        let bytes = self.granted().saturating_sub(self.limit());
        Some(Room { bytes, entries: self.entries().saturating_sub(self.max_entries()) })
            .filter(|&room| room != Room::default())
    }
}

/// A shard's part of its tenant's account, and its counts.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Books {
    granted: usize,
    counted: u32,
    /// Whether it was entries, and not bytes, that last ran out.
    pub(crate) short_of_entries: bool,
    /// The new entries, or their bytes, that have not yet moved the tenant's time.
    pub(super) untimed: u32,
    /// The entries that may come or go before the table's size is checked again.
    pub(super) until_check: u32,
    /// The bytes that the shard has earned the right to take from other tenants.
    pub(super) claim: u32,
    /// Where the search for an absence to evict goes on.
    pub(super) absence_cursor: u16,
    pub(crate) departures: Departures,
    pub(super) avoidable_misses: u64,
}

impl Books {
    #[inline(always)]
    pub(crate) fn granted(&self) -> usize {
        self.granted
    }

    /// Records whether it is entries or bytes that have run out.
    #[inline]
    pub(super) fn note_scarce(&mut self, entries: bool) {
        if self.short_of_entries != entries {
            (self.short_of_entries, self.untimed) = (entries, 0);
        }
    }

    /// The books of a new shard that takes `bytes` and `entries` out of this one.
    pub(crate) fn split_off(&mut self, bytes: usize, entries: usize) -> Self {
        let counted = self.counted.min(entries as u32);
        self.granted -= bytes;
        self.counted -= counted;
        Self { granted: bytes, counted, short_of_entries: self.short_of_entries, ..Self::default() }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.granted += other.granted;
        self.counted += other.counted;
        self.departures.add(&other.departures);
        self.avoidable_misses += other.avoidable_misses;
    }
}

/// What a shard with `used` bytes takes at a time, beyond its need. It keeps up to twice as much.
#[inline]
pub(super) fn quantum(used: usize) -> usize {
    (used / 64).clamp(128, 16 << 10)
}

/// What a shard has been granted and does not use.
#[inline]
pub(super) fn spare(shard: &mut Locked<'_, '_>) -> Room {
    let (used, len) = (shard.used(), shard.entries());
    Room {
        bytes: shard.books().granted - used,
        entries: (shard.books().counted as usize).saturating_sub(len),
    }
}

/// Room that is on its way to or from a shard. Dropping it gives it back.
pub(super) struct Grant<'a> {
    store: &'a Store,
    /// Bytes from the ledger, and from the tenant's limit. A shard needs both.
    pub(super) pool: usize,
    pub(super) own: usize,
    pub(super) entries: usize,
}

impl Grant<'_> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pool | self.own | self.entries == 0
    }

    /// Holds at least `least` bytes, and up to `most` if they are free, or says what is lacking.
    #[inline(always)]
    pub(super) fn raise_bytes(&mut self, least: usize, most: usize) -> Result<(), Scarce> {
        let (account, core) = (&self.store.account, &self.store.core);
        let own_room = self.own.saturating_add(account.limit().saturating_sub(account.granted()));
        if own_room < least {
            return Err(Scarce::Limit);
        }
        let pool_room = self.pool + core.free_pool();
        if pool_room < least {
            return Err(Scarce::Pool);
        }
        let target = most.min(own_room).min(pool_room);
        self.pool += core.take_from_pool(target.saturating_sub(self.pool));
        self.own += take_up_to(&account.granted, account.limit(), target.saturating_sub(self.own));
        self.store.update_tickets();
        match (self.own >= least, self.pool >= least) {
            (true, true) => Ok(()),
            (true, false) => Err(Scarce::Pool),
            (false, _) => Err(Scarce::Limit),
        }
    }

    /// Holds at least `least` entries.
    #[inline(always)]
    pub(super) fn raise_entries(&mut self, least: usize) -> Result<(), Scarce> {
        let account = &self.store.account;
        if account.entries() < account.max_entries() {
            self.entries +=
                take_up_to(&account.entries, account.max_entries(), least.saturating_sub(self.entries));
        }
        if self.entries >= least { Ok(()) } else { Err(Scarce::Entries) }
    }

    /// Makes a shard's books cover `total`, or says what is scarce.
    #[inline(always)]
    pub(super) fn fund(&mut self, books: &mut Books, total: Room) -> Result<(), Scarce> {
        if total.entries > books.counted as usize && self.store.counts_entries() {
            self.raise_entries(total.entries - books.counted as usize)?;
            books.counted += mem::take(&mut self.entries) as u32;
        }
        if total.bytes > books.granted {
            let short = total.bytes - books.granted;
            self.raise_bytes(short, short + quantum(total.bytes))?;
            let bytes = self.pool.min(self.own);
            (self.pool, self.own, books.granted) =
                (self.pool - bytes, self.own - bytes, books.granted + bytes);
        }
        Ok(())
    }

    /// Takes what the shard has to spare.
    #[inline(always)]
    pub(super) fn withdraw(&mut self, shard: &mut Locked<'_, '_>) {
        let spare = spare(shard);
        self.withdraw_part(shard, spare);
    }

    /// Takes what the shard should not keep for later writes, once it has spent `due`.
    pub(super) fn skim(&mut self, shard: &mut Locked<'_, '_>, due: Room) {
        let (spare, quantum) = (spare(shard), quantum(shard.used()));
        let (bytes, entries) =
            (spare.bytes.saturating_sub(due.bytes), spare.entries.saturating_sub(due.entries));
        if bytes > 2 * quantum || entries > 0 {
            self.withdraw_part(shard, Room { bytes: bytes.saturating_sub(quantum), entries });
        }
    }

    /// Like `skim`, after a write that has freed no entry.
    #[inline(always)]
    pub(super) fn skim_bytes(&mut self, shard: &mut Locked<'_, '_>) {
        if spare(shard).bytes > 2 * quantum(shard.used()) {
            self.skim(shard, Room { bytes: 0, entries: usize::MAX });
        }
    }

    #[inline(always)]
    fn withdraw_part(&mut self, shard: &mut Locked<'_, '_>, room: Room) {
        shard.books().granted -= room.bytes;
        shard.books().counted -= room.entries as u32;
        self.pool += room.bytes;
        self.own += room.bytes;
        self.entries += room.entries;
    }

    /// Spends `bytes` of the grant on the tenant's records.
    pub(super) fn spend_on_records(&mut self, bytes: usize) {
        (self.pool, self.own) = (self.pool - bytes, self.own - bytes);
        self.store.account.record_bytes.fetch_add(bytes, Relaxed);
        self.store.update_tickets();
    }

    /// Takes back what was spent on records.
    pub(super) fn recover_from_records(&mut self, bytes: usize) {
        self.store.account.record_bytes.fetch_sub(bytes, Relaxed);
        (self.pool, self.own) = (self.pool + bytes, self.own + bytes);
    }

    /// Takes over what `other` holds, as far as it means anything to this tenant.
    pub(super) fn absorb(&mut self, mut other: Grant<'_>) {
        self.pool += mem::take(&mut other.pool);
        if std::ptr::eq(self.store, other.store) {
            self.own += mem::take(&mut other.own);
            self.entries += mem::take(&mut other.entries);
        }
    }

    /// Gives everything back.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        if !self.is_empty() {
            let Self { pool, own, entries, .. } = self;
            self.store.take_back(mem::take(pool), mem::take(own), mem::take(entries));
        }
    }

    /// Gives back all but the bytes from the ledger.
    pub(super) fn release_own(&mut self) {
        self.store.take_back(0, mem::take(&mut self.own), mem::take(&mut self.entries));
    }
}

impl Drop for Grant<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}

impl Store {
    /// A grant of nothing yet.
    #[inline(always)]
    pub(super) fn grant(&self) -> Grant<'_> {
        Grant { store: self, pool: 0, own: 0, entries: 0 }
    }

    /// Whether the shard has been granted `room` beyond what it uses.
    #[inline(always)]
    pub(super) fn has_spare(&self, shard: &mut Locked<'_, '_>, room: Room) -> bool {
        let spare = spare(shard);
        spare.bytes >= room.bytes && (spare.entries >= room.entries || !self.counts_entries())
    }

    #[inline(never)]
    fn take_back(&self, pool: usize, own: usize, entries: usize) {
        if pool > 0 {
            self.core.ledger.refund(pool);
        }
        if own > 0 {
            self.account.granted.fetch_sub(own, Relaxed);
            self.update_tickets();
        }
        if entries > 0 {
            self.account.entries.fetch_sub(entries, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn counts_entries(&self) -> bool {
        self.account.max_entries() != UNCOUNTED
    }

    /// A bound applies only once every shard's entries are counted, or a shard would evict its own.
    pub(super) fn set_max_entries(&self, most: Option<usize>) {
        let account = &self.account;
        if most.is_some() && account.max_entries.fetch_min(UNBOUNDED, Relaxed) >= UNBOUNDED {
            self.index.each_shard(|shard| {
                let uncounted = shard.entries().saturating_sub(shard.books().counted as usize);
                shard.books().counted += uncounted as u32;
                account.entries.fetch_add(uncounted, Relaxed);
            });
        }
        if self.counts_entries() {
            account.max_entries.store(most.unwrap_or(UNBOUNDED).min(UNBOUNDED), Relaxed);
        }
    }

    /// Keeps the tenant's tickets within a quarter of what it could lend.
    #[inline]
    fn update_tickets(&self) {
        let tickets = self.account.tickets.load(Relaxed);
        if self.account.lendable().abs_diff(tickets) > tickets / 4 && self.membership.may_lend() {
            self.core.update_tickets(self);
        }
    }
}
