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

mod grant;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

pub(super) use grant::{Grant, quantum, spare};

use super::Store;
use crate::Departures;
use crate::config::Share;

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

impl Store {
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
}
