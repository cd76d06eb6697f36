//! One tenant, whatever its storage: what it may have, and how it gets room for a write.

mod account;
mod counters;
mod filter;
mod freshness;
mod lending;
mod reaping;
mod refit;
mod room;
mod settings;
mod supplies;
mod tags;
mod write;

use std::any::{TypeId, type_name};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, OnceLock};

pub(crate) use account::Books;
use account::{Account, Room};
use arc_swap::ArcSwapOption;
use counters::Counters;
pub use filter::{FilterBuilder, FilterConfig};
use floodwall_policies::eviction::Policy;
use lending::Debt;
pub(crate) use settings::{Extension, Features};
pub(crate) use tags::tag_hash;
pub(crate) use write::Condition;

use crate::config::{Settings, Share};
use crate::raw::index::Index;
use crate::raw::probe::Layout;
use crate::runtime::{Booking, Core, Membership, Origin};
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
    /// The `Features` in use, which spares other tenants from looking for them.
    features: AtomicU8,
    /// The bits of an `f32`.
    beta: AtomicU32,
    /// `NO_SCHEMA` for objects.
    schema: u64,
    pub(crate) index: Index,
    pub(crate) account: Account,
    pub(crate) core: Arc<Core>,
    pub(crate) booking: Booking,
    /// `None` if there are none beside those in `account`.
    settings: ArcSwapOption<Settings>,
    extension: OnceLock<Box<Extension>>,
    /// Held while another tenant evicts from this one.
    lending: Mutex<()>,
    debt: Debt,
    pub(crate) membership: Membership,
    pub(crate) name: Box<str>,
    /// Empty while the store is *unclaimed*: a snapshot made it, and no user has asked for it yet.
    pub(crate) storage: OnceLock<&'static StorageId>,
}

const NO_SCHEMA: u64 = u64::MAX;

/// What a new store is to hold.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) storage: Option<&'static StorageId>,
    pub(crate) schema: Option<u64>,
}

impl Kind {
    pub(crate) fn of<S: Storage>() -> Result<Self, Error> {
        Ok(Self { storage: Some(StorageId::of::<S>()), schema: S::schema()? })
    }
}

/// Which `Storage` a store is for.
pub(crate) struct StorageId {
    pub(crate) id: TypeId,
    pub(crate) name: fn() -> &'static str,
}

impl StorageId {
    fn of<S: Storage>() -> &'static Self {
        const { &Self { id: TypeId::of::<S>(), name: type_name::<S> } }
    }
}

impl Store {
    /// What a tenant with this name is charged before it has entries.
    pub(crate) fn record_bytes(name: &str) -> usize {
        size_of::<Self>() + RECORD_BYTES + name.len()
    }

    /// The caller has charged `record_bytes` to the budget.
    pub(crate) fn new<L: Layout>(
        core: &Arc<Core>,
        id: u32,
        name: &str,
        share: Share,
        origin: Origin,
        kind: Kind,
    ) -> Self {
        let record_bytes = Self::record_bytes(name);
        core.memory.add_bookkeeping(record_bytes);
        core.ledger.overdraw(record_bytes);
        Self {
            counters: Counters::default(),
            index: Index::new::<L>(Arc::clone(&core.memory), core.hasher.clone(), id),
            account: Account::new(share, record_bytes),
            core: Arc::clone(core),
            booking: Booking::default(),
            settings: ArcSwapOption::empty(),
            extension: OnceLock::new(),
            features: AtomicU8::new(Features::UNWRITTEN),
            beta: (Settings::DEFAULT.timing.beta as f32).to_bits().into(),
            lending: Mutex::default(),
            debt: Debt::default(),
            membership: Membership::new(origin),
            name: name.into(),
            storage: kind.storage.map_or_else(OnceLock::new, OnceLock::from),
            schema: kind.schema.unwrap_or(NO_SCHEMA),
        }
    }

    /// What tells its bytes from another storage's in every process, if it has bytes. That of `Bytes` is 0.
    pub(crate) fn schema(&self) -> Option<u64> {
        Some(self.schema).filter(|&schema| schema != NO_SCHEMA)
    }

    /// Removes every entry, and leaves their memory to be freed by others.
    pub(crate) fn clear(&self) {
        self.cut_off_all_loads();
        let mut debris = Vec::new();
        let mut grant = self.grant();
        self.index.each_shard(|shard| {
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
        self.clear();
        self.drop_settings();
        self.stats().0
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.membership.has_ended()
    }

    /// Whether the tenant has nothing but its record.
    pub(crate) fn is_vacant(&self) -> bool {
        self.account.granted() == self.account.record_bytes() && !self.has(Features::FILTER)
    }

    /// Panics unless the account is the sum of the shards, and each of those is sound. Returns the
    /// bytes of the entries and tables.
    pub(crate) fn validate(&self) -> usize {
        let (mut total, mut used) = (Room { bytes: self.account.record_bytes(), entries: 0 }, 0);
        self.index.each_shard(|shard| {
            shard.validate();
            total.bytes += shard.used() + account::spare(shard).bytes;
            total.entries += shard.entries() + account::spare(shard).entries;
            used += shard.totals().charge + self.core.memory.table_charge(shard.table().build());
        });
        assert_eq!(total.bytes, self.account.granted());
        assert!(!self.counts_entries() || total.entries == self.account.entries());
        assert_eq!(self.account.excess(), None);
        used
    }

    /// The tenant's statistics, and its part of the cache's memory.
    pub(crate) fn stats(&self) -> (TenantStats, MemoryStats) {
        let (hits, misses) = self.counters.read();
        let mut stats = TenantStats {
            hits,
            misses,
            failed_writes: self.counters.failed_writes(),
            loads: self.load_stats(),
            bytes: self.account.record_bytes(),
            ..TenantStats::default()
        };
        let (mut memory, mut remembered) = (MemoryStats::default(), 0);
        let (mut last_seen, mut seen_twice) = (None, false);
        self.index.each_shard(|shard| {
            seen_twice |= last_seen.is_some_and(|hash| shard.prefix().contains(hash));
            last_seen = shard.prefix().next_hash().map(|next| next - 1);
            let (totals, buckets) = (shard.totals(), shard.table().buckets());
            stats.entries += shard.entries();
            stats.absences += shard.len() - shard.entries();
            stats.bytes += shard.used();
            stats.departures.add(&shard.books().departures);
            stats.avoidable_misses += shard.books().avoidable_misses;
            remembered += Policy::remembered_entries(buckets);

            let policy = Policy::bytes(buckets);
            memory.payload += totals.payload;
            memory.headers += totals.headers;
            memory.rounding += totals.charge - totals.payload - totals.headers;
            memory.policy += policy;
            memory.index += self.core.memory.table_charge(shard.table().build()) - policy;
        });
        if seen_twice {
            return self.stats(); // A shard was merged with one that had been counted.
        }
        stats.evictions = stats.departures.evicted + stats.departures.displaced;
        stats.avoidable_with_bytes = stats.bytes / stats.entries.max(1) * remembered;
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
