//! One tenant's entries: lock-free lookups, and the way to a locked shard.
//!
//! A lookup reads the *version*, then a directory cell, a bucket and a slot. It sets a hazard on
//! the slot's item, and trusts it if neither the slot nor the version has changed. The version
//! rises whenever a table is replaced, before the old one is freed and before the new one is
//! changed. So a reader that sees one version throughout has read a true table. A reader retries
//! only because a writer has finished something, and never waits for one.

use std::any::TypeId;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use floodwall_policies::eviction::Tick;

use super::directory::{Directory, Prefix};
use super::guard::Ref;
use super::hazard::Hazard;
use super::item::Item;
use super::lane::Lane;
use super::latch::Latch;
use super::memory::Memory;
use super::prefetch_to_write;
use super::probe::{Hasher, Invariant, Layout, Probe};
use super::shard::{Locked, SHARD_BYTES, Shard};
use super::table::{Glance, SlotRef, Table};
use crate::store::Store;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, fence};

/// What every read needs comes first.
#[repr(C)]
pub(crate) struct Index {
    pub(crate) hasher: Hasher,
    version: AtomicU64,
    /// The policy's time. It is a hint, and guards nothing.
    now: AtomicU8,
    /// The tenant's id, which items and tables carry for compaction.
    pub(crate) owner: u32,
    directory: Directory,
    pub(super) memory: Arc<Memory>,
    layout: TypeId,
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
    pub(super) fn now(&self) -> Tick {
        Tick(self.now.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set_now(&self, now: Tick) {
        if self.now() != now {
            self.now.store(now.0, Relaxed);
        }
    }

    /// Starts to fetch the bucket for `hash`.
    #[inline(always)]
    pub(crate) fn prefetch_bucket(&self, hash: u64) {
        self.directory.table(hash).prefetch_home(hash);
    }

    /// Starts to fetch what an insert of `hash` will need.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        let (table, shard) = self.directory.table_and_shard(hash);
        table.prefetch_for_insert(hash);
        let shard = if shard.is_null() { &raw const self.first } else { shard };
        (0..size_of::<Latch<Shard>>())
            .step_by(64)
            .for_each(|offset| prefetch_to_write(shard.addr() + offset));
    }

    /// Finds and protects an item, and records the hit.
    ///
    /// # Safety
    ///
    /// The index must hold the probe's layout.
    #[inline(always)]
    unsafe fn find<P: Probe>(&self, probe: &P, hash: u64) -> Option<(Item<'_>, Hazard)> {
        let version = self.version.load(Acquire); // Pairs with the release in `publish`.
        match self.directory.table(hash).glance(hash) {
            // SAFETY: the caller's promise.
            Glance::Likely(slot) => match unsafe { self.examine(slot, version, probe, hash) } {
                Some(Ok(found)) => return Some(found),
                _ => std::hint::cold_path(),
            },
            Glance::Absent if self.is_current(version) => return None,
            _ => {}
        }
        // SAFETY: the caller's promise.
        unsafe { self.search(probe, hash) }
    }

    /// All of `find`, out of line.
    ///
    /// # Safety
    ///
    /// As for `find`.
    #[inline(never)]
    unsafe fn search<P: Probe>(&self, probe: &P, hash: u64) -> Option<(Item<'_>, Hazard)> {
        loop {
            let version = self.version.load(Acquire);
            // SAFETY: the caller's promise.
            match self
                .directory
                .table(hash)
                .search(hash, |slot| unsafe { self.examine(slot, version, probe, hash) })
            {
                Some(Ok(found)) => return Some(found),
                None if self.is_current(version) => return None,
                _ => {}
            }
        }
    }

    /// Protects the item in `slot` if it has the probe's key, and records the hit.
    ///
    /// # Safety
    ///
    /// As for `find`. `version` must have been loaded before the directory was.
    #[inline(always)]
    unsafe fn examine<P: Probe>(
        &self,
        slot: SlotRef,
        version: u64,
        probe: &P,
        hash: u64,
    ) -> Option<Result<(Item<'_>, Hazard), Outdated>> {
        let entry = slot.load();
        if entry.address() == 0 {
            return None;
        }
        let hazard = Hazard::new(entry.address());
        if slot.load().address() != entry.address() || !self.is_current(version) {
            return Some(Err(Outdated));
        }
        // SAFETY: the item was in a true table after the hazard was set, so it is valid while that
        // lasts, and it has this index's layout.
        let item = unsafe { Some(Item::at(entry.address())).filter(|&item| probe.matches(item, hash))? };
        if let Some(state) = entry.state().hit(self.now()) {
            slot.offer_state(entry, state);
        }
        Some(Ok((item, hazard)))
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

/// A store whose index is known to hold items of layout `L`.
pub(crate) struct Typed<L>(Arc<Store>, Invariant<L>);

impl<L: Layout> Typed<L> {
    /// Gives `store` back if it holds another layout.
    pub(crate) fn new(store: Arc<Store>) -> Result<Self, Arc<Store>> {
        if store.index.holds::<L>() { Ok(Self(store, PhantomData)) } else { Err(store) }
    }

    /// Looks a key up, and records a hit in its slot.
    #[inline(always)]
    pub(crate) fn find<P: Probe<Layout = L>>(&self, probe: &P, hash: u64) -> Option<Ref<'_, L::Value>> {
        let index = &self.0.index;
        // SAFETY: `new` checked the layout, and `find` returns a hazard that protects the item.
        unsafe {
            let (item, hazard) = index.find(probe, hash)?;
            Some(Ref::new(L::value(item), item, hazard, &index.memory))
        }
    }
}

impl<L> Clone for Typed<L> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

impl<L> Deref for Typed<L> {
    type Target = Arc<Store>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Store> {
        &self.0
    }
}
