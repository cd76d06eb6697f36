//! One tenant, whatever its storage: what it may have, and how it gets room for a write.

mod account;
mod counters;
mod lending;
mod refit;
mod supplies;
mod write;

use std::any::{Any, type_name};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) use account::Books;
use account::{Account, Room};
use arc_swap::ArcSwapOption;
use counters::Counters;
use floodwall_policies::eviction::Policy;
use lending::Debt;

use crate::config::Settings;
use crate::raw::index::Index;
use crate::raw::shard::Locked;
use crate::runtime::{Core, Membership, Origin};
use crate::sync::Mutex;
use crate::{Error, MemoryStats, Storage, TenantStats};

/// What a tenant takes beside its `Store` and its name: the counts of its `Arc`, `malloc`'s padding
/// for both, and its share of the roster, the lottery and the table of names.
const RECORD_BYTES: usize = 256;

/// A tenant. The roster holds it until it is closed, which empties it.
#[repr(C)]
#[allow(missing_debug_implementations, reason = "it is `pub` only to appear in sealed traits")]
pub struct Store {
    counters: Counters,
    pub(crate) index: Index,
    pub(crate) account: Account,
    pub(crate) core: Arc<Core>,
    /// The policy's time, in units of 2⁻³² ticks.
    progress: AtomicU64,
    /// `None` if there are none beside those in `account`.
    settings: ArcSwapOption<Settings>,
    /// Whether there is a weigher, which saves writes without one from loading the settings.
    weighs: AtomicBool,
    /// Held while another tenant evicts from this one.
    lending: Mutex<()>,
    debt: Debt,
    pub(crate) membership: Membership,
    pub(crate) name: Box<str>,
    pub(crate) storage: &'static str,
}

impl Store {
    /// What a tenant with this name is charged before it has entries.
    pub(crate) fn record_bytes(name: &str) -> usize {
        size_of::<Self>() + RECORD_BYTES + name.len()
    }

    /// The caller has charged `record_bytes` to the budget.
    pub(crate) fn new<S: Storage>(
        core: &Arc<Core>,
        id: u32,
        name: &str,
        settings: &Settings,
        origin: Origin,
    ) -> Self {
        let record_bytes = Self::record_bytes(name);
        core.memory.add_bookkeeping(record_bytes);
        core.ledger.overdraw(record_bytes);
        let store = Self {
            counters: Counters::default(),
            index: Index::new::<S::Layout>(Arc::clone(&core.memory), core.hasher.clone(), id),
            account: Account::new(settings.share, record_bytes),
            core: Arc::clone(core),
            progress: AtomicU64::new(0),
            settings: ArcSwapOption::empty(),
            weighs: AtomicBool::new(false),
            lending: Mutex::default(),
            debt: Debt::default(),
            membership: Membership::new(origin),
            name: name.into(),
            storage: type_name::<S>(),
        };
        store.keep_settings(settings.clone());
        store
    }

    /// Replaces the settings, and evicts what no longer fits them.
    pub(crate) fn configure(&self, settings: Settings) -> Result<(), Error> {
        settings.check()?;
        let share = settings.share;
        self.core.reassign(self, share)?;
        self.keep_settings(settings);
        self.set_max_entries(share.max_entries);
        while let Some(excess) = self.account.excess() {
            if self.surrender(excess).is_empty() {
                break; // Writes in progress hold the rest, and will give it back.
            }
        }
        self.core.call_housekeeper();
        Ok(())
    }

    fn keep_settings(&self, settings: Settings) {
        let weighs = settings.weigher.is_some();
        if weighs || self.weighs.load(Relaxed) {
            self.settings.store(Some(Arc::new(settings)));
        }
        self.weighs.store(weighs, Relaxed);
    }

    /// Calls `f` with the weigher, if there is one.
    #[inline]
    pub(crate) fn with_weigher<W: Any, T>(&self, f: impl FnOnce(&W) -> T) -> Option<T> {
        if !self.weighs.load(Relaxed) {
            return None;
        }
        self.settings.load().as_ref()?.weigher.as_ref()?.downcast_ref().map(f)
    }

    /// Removes every entry, and leaves their memory to be freed by others.
    pub(crate) fn clear(&self) {
        self.clear_and(|_| ());
    }

    fn clear_and(&self, mut visit: impl FnMut(&mut Locked<'_, '_>)) {
        let mut debris = Vec::new();
        let mut grant = self.grant();
        self.index.each_shard(|shard| {
            visit(shard);
            debris.extend(shard.detach());
            grant.withdraw(shard);
        });
        drop(grant);
        if !debris.is_empty() {
            self.core.memory.add_debris(debris);
            self.core.ask_to_tidy(self);
            self.core.call_housekeeper();
        }
    }

    /// Empties a store that has left the roster. It gets no table again, so it stays empty.
    /// Returns its final counts.
    pub(crate) fn close(&self) -> TenantStats {
        let ((hits, misses), mut evictions) = (self.counters.read(), 0);
        self.clear_and(|shard| evictions += shard.books().evictions);
        if self.weighs.swap(false, Relaxed) {
            self.settings.store(None);
        }
        TenantStats { hits, misses, evictions, ..TenantStats::default() }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.membership.has_ended()
    }

    /// Whether the tenant has nothing but its record.
    pub(crate) fn is_vacant(&self) -> bool {
        self.account.granted() == self.account.record_bytes()
    }

    /// Called as a handle goes, which may be the last.
    #[inline]
    pub(crate) fn offer_to_forget(&self) {
        if self.membership.may_be_forgotten() && self.is_vacant() {
            self.core.ask_to_tidy(self);
            self.core.call_housekeeper();
        }
    }

    /// Panics unless the account is the sum of the shards, and each of those is sound. Returns the
    /// bytes of the entries and tables.
    pub(crate) fn validate(&self) -> usize {
        let (mut total, mut used) = (Room { bytes: self.account.record_bytes(), entries: 0 }, 0);
        self.index.each_shard(|shard| {
            shard.validate();
            total.bytes += shard.used() + account::spare(shard).bytes;
            total.entries += shard.len();
            used += shard.totals().charge + self.core.memory.table_charge(shard.table().buckets());
        });
        assert_eq!(total.bytes, self.account.granted());
        assert!(!self.counts_entries() || total.entries == self.account.entries());
        assert_eq!(self.account.excess(), None);
        used
    }

    /// The tenant's statistics, and its part of the cache's memory.
    pub(crate) fn stats(&self) -> (TenantStats, MemoryStats) {
        let (hits, misses) = self.counters.read();
        let mut stats =
            TenantStats { hits, misses, bytes: self.account.record_bytes(), ..TenantStats::default() };
        let (mut memory, mut shadowed) = (MemoryStats::default(), 0);
        self.index.each_shard(|shard| {
            let (totals, buckets) = (shard.totals(), shard.table().buckets());
            stats.entries += shard.len();
            stats.bytes += shard.used();
            stats.evictions += shard.books().evictions;
            stats.avoidable_misses += shard.books().avoidable_misses;
            shadowed += Policy::shadowed_entries(buckets);

            let policy = Policy::words(buckets) * size_of::<u64>();
            memory.payload += totals.payload;
            memory.headers += totals.headers;
            memory.rounding += totals.charge - totals.payload - totals.headers;
            memory.policy += policy;
            memory.index += self.core.memory.table_charge(buckets) - policy;
        });
        stats.avoidable_with_bytes = stats.bytes / stats.entries.max(1) * shadowed;
        // Shards are read one after another, while memory may pass from one to the next.
        stats.bytes = stats.bytes.min(self.account.granted());
        (stats, memory)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.core.ledger.refund(self.account.granted());
        self.core.memory.remove_bookkeeping(self.account.record_bytes());
        self.counters.free(&self.core);
    }
}
