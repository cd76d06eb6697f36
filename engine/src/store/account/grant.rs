//! Moving room between the ledger, a tenant's account and its shards.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::{Books, Room, Scarce};
use crate::raw::shard::Locked;
use crate::runtime::take_up_to;
use crate::store::Store;

/// What a shard with `used` bytes takes at a time, beyond its need. It keeps up to twice as much.
#[inline]
pub(in crate::store) fn quantum(used: usize) -> usize {
    (used / 64).clamp(128, 16 << 10)
}

/// What a shard has been granted and does not use.
#[inline]
pub(in crate::store) fn spare(shard: &mut Locked<'_, '_>) -> Room {
    let (used, len) = (shard.used(), shard.entries());
    Room {
        bytes: shard.books().granted - used,
        entries: (shard.books().counted as usize).saturating_sub(len),
    }
}

/// Room that is on its way to or from a shard. Dropping it gives it back.
pub(in crate::store) struct Grant<'a> {
    store: &'a Store,
    /// Bytes from the ledger, and from the tenant's limit. A shard needs both.
    pub(in crate::store) pool: usize,
    pub(in crate::store) own: usize,
    pub(in crate::store) entries: usize,
}

impl Grant<'_> {
    #[inline]
    pub(in crate::store) fn is_empty(&self) -> bool {
        self.pool | self.own | self.entries == 0
    }

    /// Holds at least `least` bytes, and up to `most` if they are free, or says what is lacking.
    #[inline(always)]
    pub(in crate::store) fn raise_bytes(&mut self, least: usize, most: usize) -> Result<(), Scarce> {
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
    pub(in crate::store) fn raise_entries(&mut self, least: usize) -> Result<(), Scarce> {
        let account = &self.store.account;
        if account.entries() < account.max_entries() {
            self.entries +=
                take_up_to(&account.entries, account.max_entries(), least.saturating_sub(self.entries));
        }
        if self.entries >= least { Ok(()) } else { Err(Scarce::Entries) }
    }

    /// Makes a shard's books cover `total`, or says what is scarce.
    #[inline(always)]
    pub(in crate::store) fn fund(&mut self, books: &mut Books, total: Room) -> Result<(), Scarce> {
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
    pub(in crate::store) fn withdraw(&mut self, shard: &mut Locked<'_, '_>) {
        let spare = spare(shard);
        self.withdraw_part(shard, spare);
    }

    /// Takes what the shard should not keep for later writes, once it has spent `due`.
    pub(in crate::store) fn skim(&mut self, shard: &mut Locked<'_, '_>, due: Room) {
        let (spare, quantum) = (spare(shard), quantum(shard.used()));
        let (bytes, entries) =
            (spare.bytes.saturating_sub(due.bytes), spare.entries.saturating_sub(due.entries));
        if bytes > 2 * quantum || entries > 0 {
            self.withdraw_part(shard, Room { bytes: bytes.saturating_sub(quantum), entries });
        }
    }

    /// Like `skim`, after a write that has freed no entry.
    #[inline(always)]
    pub(in crate::store) fn skim_bytes(&mut self, shard: &mut Locked<'_, '_>) {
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
    pub(in crate::store) fn spend_on_records(&mut self, bytes: usize) {
        (self.pool, self.own) = (self.pool - bytes, self.own - bytes);
        self.store.account.record_bytes.fetch_add(bytes, Relaxed);
        self.store.update_tickets();
    }

    /// Takes back what was spent on records.
    pub(in crate::store) fn recover_from_records(&mut self, bytes: usize) {
        self.store.account.record_bytes.fetch_sub(bytes, Relaxed);
        (self.pool, self.own) = (self.pool + bytes, self.own + bytes);
    }

    /// Takes over what `other` holds, as far as it means anything to this tenant.
    pub(in crate::store) fn absorb(&mut self, mut other: Grant<'_>) {
        self.pool += mem::take(&mut other.pool);
        if std::ptr::eq(self.store, other.store) {
            self.own += mem::take(&mut other.own);
            self.entries += mem::take(&mut other.entries);
        }
    }

    /// Gives everything back.
    #[inline(always)]
    pub(in crate::store) fn release(&mut self) {
        if !self.is_empty() {
            let Self { pool, own, entries, .. } = self;
            self.store.take_back(mem::take(pool), mem::take(own), mem::take(entries));
        }
    }

    /// Gives back all but the bytes from the ledger.
    pub(in crate::store) fn release_own(&mut self) {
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
    pub(in crate::store) fn grant(&self) -> Grant<'_> {
        Grant { store: self, pool: 0, own: 0, entries: 0 }
    }

    /// Whether the shard has been granted `room` beyond what it uses.
    #[inline(always)]
    pub(in crate::store) fn has_spare(&self, shard: &mut Locked<'_, '_>, room: Room) -> bool {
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

    /// Keeps the tenant's tickets within a quarter of what it could lend.
    #[inline]
    fn update_tickets(&self) {
        let tickets = self.account.tickets.load(Relaxed);
        if self.account.lendable().abs_diff(tickets) > tickets / 4 && self.membership.may_lend() {
            self.core.update_tickets(self);
        }
    }
}
