//! One tenant's entries: lock-free lookups, and the way to a locked shard.
//!
//! A lookup reads the *version*, then a directory cell, a bucket and a slot. It sets a hazard on
//! the slot's item, and trusts it if neither the slot nor the version has changed. The version
//! rises whenever a table is replaced, before the old one is freed and before the new one is
//! changed. So a reader that sees one version throughout has read a true table. A reader retries
//! only because a writer has finished something, and never waits for one.

use std::any::TypeId;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8};

use arc_swap::ArcSwapOption;
use floodwall_policies::eviction::Tick;

use super::bucket::Entry;
use super::directory::{Directory, Prefix};
use super::hazard::Hazard;
use super::item::Item;
use super::lane::Lane;
use super::latch::Latch;
use super::memory::Memory;
use super::notice::Listener;
use super::probe::{Hasher, Layout, Probe};
use super::probing::Glance;
use super::shard::{Locked, SHARD_BYTES, Shard};
use super::slot::SlotRef;
use super::table::Table;
use super::{prefetch, prefetch_to_write};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, fence};

/// What every read needs comes first.
#[repr(C)]
pub(crate) struct Index {
    pub(crate) hasher: Hasher,
    version: AtomicU64,
    /// The policy's time. It is a hint, and guards nothing.
    now: AtomicU8,
    /// Whether there is a listener, which spares writes without one from looking.
    listens: AtomicBool,
    /// The tenant's id, which items and tables carry for compaction.
    pub(crate) owner: u32,
    directory: Directory,
    pub(super) memory: Arc<Memory>,
    layout: TypeId,
    listener: ArcSwapOption<Listener>,
    /// The policy's time in units of 2⁻³² ticks, away from what readers need.
    progress: std::sync::atomic::AtomicU64,
    /// The shard of the lowest hashes. The others are boxed.
    first: Latch<Shard>,
}

/// The hazard on a slot's item was set too late.
struct Outdated;

impl Index {
    pub(crate) fn new<L: Layout>(memory: Arc<Memory>, hasher: Hasher, owner: u32) -> Self {
        Self {
            hasher,
            version: AtomicU64::new(0),
            now: AtomicU8::new(0),
            progress: 0.into(),
            listens: AtomicBool::new(false),
            listener: ArcSwapOption::empty(),
            owner,
            directory: Directory::new(),
            memory,
            layout: TypeId::of::<L>(),
            first: Latch::new(Shard::new(Prefix::default())),
        }
    }

    #[inline]
    pub(super) fn holds<L: Layout>(&self) -> bool {
        self.layout == TypeId::of::<L>()
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Tick {
        Tick(self.now.load(Relaxed))
    }

    /// Moves the policy's time on, by at most one tick.
    pub(crate) fn advance(&self, ticks: f32) {
        let step = (ticks.min(1.0) * (1u64 << 32) as f32) as u64;
        let now = Tick((self.progress.fetch_add(step, Relaxed).wrapping_add(step) >> 32) as u8);
        if self.now() != now {
            self.now.store(now.0, Relaxed);
        }
    }

    /// Sets the listener, which must be of this index's layout. The caller holds no lock.
    pub(crate) fn set_listener(&self, listener: Option<Listener>) {
        assert!(listener.as_ref().is_none_or(|listener| listener.layout == self.layout));
        if self.listens.swap(listener.is_some(), Relaxed) || listener.is_some() {
            let old = self.listener.swap(listener.map(Arc::new));
            // Writers that are using the old one let go of it first, so that none drops it under a lock.
            old.inspect(|_| self.memory.sweep(|_| ()));
        }
    }

    #[inline(always)]
    pub(super) fn listener(&self) -> Option<Listener> {
        #[cold]
        fn load(index: &Index) -> Option<Listener> {
            index.listener.load().as_deref().cloned()
        }
        if self.listens.load(Relaxed) { load(self) } else { None }
    }

    /// Starts to fetch the item that `hash` most likely leads to. Its bucket should be on its way.
    #[inline(always)]
    pub(crate) fn prefetch_item<L: Layout>(&self, hash: u64) {
        if let Glance::Likely(slot) = self.directory.table(hash).home(hash).glance() {
            Self::prefetch_start::<L>(slot.load());
        }
    }

    /// Starts to fetch the bucket for `hash`.
    #[inline(always)]
    pub(crate) fn prefetch_bucket(&self, hash: u64) {
        self.directory.table(hash).home(hash).prefetch();
    }

    /// Starts to fetch what the policy remembers of `hash`.
    #[inline(always)]
    pub(crate) fn prefetch_history(&self, hash: u64) {
        self.directory.table(hash).prefetch_history(hash);
    }

    /// Hashes a key, and starts to fetch what an insert of it will need.
    #[inline(always)]
    pub(crate) fn prepare(&self, key: &impl Probe) -> u64 {
        let hash = key.hash(&self.hasher);
        let (table, shard) = self.directory.table_and_shard(hash);
        table.home(hash).prefetch_for_insert();
        let shard = if shard.is_null() { &raw const self.first } else { shard };
        (0..size_of::<Latch<Shard>>())
            .step_by(64)
            .for_each(|offset| prefetch_to_write(shard.addr() + offset));
        hash
    }

    /// Finds and protects the item with `hash` that `is_it` accepts. If `HIT`, records that.
    ///
    /// Where entries have lifetimes, `meanwhile` is called while the item is on its way. The same work
    /// after it has come would keep the processor from starting on the caller's next lookup.
    #[inline(always)]
    pub(super) fn find<L: Layout, const HIT: bool>(
        &self,
        hash: u64,
        is_it: impl Fn(Item<'_>) -> bool + Copy,
        meanwhile: impl FnOnce(),
    ) -> Option<(Item<'_>, Hazard)> {
        let version = self.version.load(Acquire); // Pairs with the release in `publish`.
        let table = self.directory.table(hash);
        match table.home(hash).glance() {
            Glance::Likely(slot) => {
                if table.build().timed {
                    std::hint::cold_path(); // So that other tenants keep their registers.
                    Self::prefetch_start::<L>(slot.load());
                    meanwhile();
                }
                match self.examine::<L, HIT>(slot, version, is_it) {
                    Some(Ok(found)) => return Some(found),
                    _ => std::hint::cold_path(),
                }
            }
            Glance::Absent if self.is_current(version) => return None,
            _ => {}
        }
        self.search::<L, HIT>(hash, is_it)
    }

    /// All of `find`, out of line.
    #[inline(never)]
    fn search<L: Layout, const HIT: bool>(
        &self,
        hash: u64,
        is_it: impl Fn(Item<'_>) -> bool + Copy,
    ) -> Option<(Item<'_>, Hazard)> {
        loop {
            let version = self.version.load(Acquire);
            match self
                .directory
                .table(hash)
                .home(hash)
                .search(|slot| self.examine::<L, HIT>(slot, version, is_it))
            {
                Some(Ok(found)) => return Some(found),
                None if self.is_current(version) => return None,
                _ => {}
            }
        }
    }

    /// Protects the item in `slot` if `is_it`. `version` was loaded before the directory was.
    #[inline(always)]
    fn examine<L: Layout, const HIT: bool>(
        &self,
        slot: SlotRef,
        version: u64,
        is_it: impl Fn(Item<'_>) -> bool,
    ) -> Option<Result<(Item<'_>, Hazard), Outdated>> {
        let entry = slot.load();
        if entry.address() == 0 {
            return None;
        }
        // The reader will want the value next, so wait for its start together with the key.
        Self::prefetch_start::<L>(entry);
        let hazard = Hazard::new(entry.address());
        if slot.load() != entry || !self.is_current(version) {
            return Some(Err(Outdated));
        }
        // SAFETY: the item was in a true table after the hazard was set, so it is valid while that lasts.
        let item = unsafe { Item::at(entry.address()) };
        if !is_it(item) {
            return None;
        }
        if let Some(state) = entry.state().hit(self.now()).filter(|_| HIT) {
            slot.offer_state(entry, state);
        }
        Some(Ok((item, hazard)))
    }

    /// Starts to fetch an item's first lines, and no more than it has.
    #[inline(always)]
    fn prefetch_start<L: Layout>(entry: Entry) {
        match L::BOX_BYTES {
            Some(bytes) => (0..bytes.min(192))
                .step_by(64)
                .chain([bytes.min(256) - 1])
                .for_each(|offset| prefetch(entry.address() + offset)),
            None => (0..4)
                .for_each(|nth| prefetch(entry.address() + nth * usize::from(entry.state().quarter_size()))),
        }
    }

    /// Whether all that was read from tables since `version` was loaded came from true ones.
    #[inline(always)]
    fn is_current(&self, version: u64) -> bool {
        fence(Acquire); // Pairs with the fence in `Table::create`, and the releases of slots.
        self.version.load(Relaxed) == version
    }

    /// Locks the shard for `hash`. Borrowing the lane limits a writer to one shard at a time.
    #[inline(always)]
    pub(crate) fn lock<'a, 'm>(&'a self, hash: u64, lane: &'a mut Lane<'m>) -> Locked<'a, 'm> {
        assert!(ptr::eq(lane.memory, &*self.memory));
        loop {
            // SAFETY: the lane is held for `'a`.
            let latch = unsafe { self.shard(hash) };
            let shard = latch.lock();
            if shard.covers(hash) {
                return Locked::new(self, latch, shard, lane);
            }
        }
    }

    /// Visits every shard, each under its lock and in a background lane.
    pub(crate) fn each_shard(&self, mut visit: impl FnMut(&mut Locked<'_, '_>)) {
        let mut next = Some(0);
        while let Some(hash) = next {
            let mut lane = self.memory.background_lane();
            let mut shard = self.lock(hash, &mut lane);
            visit(&mut shard);
            next = shard.prefix().next_hash();
        }
    }

    /// # Safety
    ///
    /// The caller must hold a lane of this cache for as long as it uses the result.
    #[inline(always)]
    pub(super) unsafe fn shard(&self, hash: u64) -> &Latch<Shard> {
        // SAFETY: a shard is freed only after it has left the directory and every lane is swept.
        unsafe { self.directory.shard(hash).as_ref() }.unwrap_or(&self.first)
    }

    /// Leads readers and writers to new tables. Their shards are locked, and the tables that they
    /// replace have not been freed.
    pub(super) fn publish(&self, shards: &[(Prefix, Table, *const Latch<Shard>)]) {
        for &(prefix, table, shard) in shards {
            let shard = if ptr::eq(shard, &self.first) { ptr::null_mut() } else { shard.cast_mut() };
            let grown = self.directory.set(prefix, table, shard);
            if grown > 0 {
                self.memory.budget.overdraw(grown);
                self.memory.add_bookkeeping(grown);
            }
        }
        self.version.fetch_add(1, Release);
    }
}

impl Drop for Index {
    /// The store has been closed, so its shards have no tables.
    fn drop(&mut self) {
        let mut next = Some(0u64);
        while let Some(hash) = next {
            let shard = self.directory.shard(hash);
            if !shard.is_null() {
                // SAFETY: the shard came from `Box::into_raw`, and we skip the rest of its cells.
                drop(unsafe { Box::from_raw(shard) });
                self.memory.remove_bookkeeping(SHARD_BYTES);
            }
            next = (hash | u64::MAX >> self.directory.table(hash).depth()).checked_add(1);
        }
        self.memory.remove_bookkeeping(self.directory.bytes());
    }
}
