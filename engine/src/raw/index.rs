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
use super::memory::Memory;
use super::probe::{Hasher, Invariant, Layout, Probe};
use super::shard::{Locked, SHARD_BYTES, Shard};
use super::table::Table;
use crate::store::Store;
use crate::sync::Mutex;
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
    first: OwnLines<Mutex<Shard>>,
}

/// Keeps what writers change off the cache lines that readers need.
#[repr(align(64))]
struct OwnLines<T>(T);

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
            first: OwnLines(Mutex::new(Shard::new(Prefix::default()))),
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
        let table = self.directory.table(hash);
        table.prefetch_home(hash);
        table.prefetch_history(hash);
    }

    /// Finds and protects an item, and records the hit.
    ///
    /// # Safety
    ///
    /// The index must hold the probe's layout.
    #[inline(always)]
    unsafe fn find<P: Probe>(&self, probe: &P, hash: u64) -> Option<(Item<'_>, Hazard)> {
        loop {
            let version = self.version.load(Acquire); // Pairs with the release in `publish`.
            let found = self.directory.table(hash).search(hash, |slot| {
                let entry = slot.load();
                if entry.address() == 0 {
                    return None;
                }
                let hazard = Hazard::new(entry.address());
                if slot.load().address() != entry.address() || !self.is_current(version) {
                    return Some(Err(Outdated));
                }
                // SAFETY: the item was in a true table after the hazard was set, so it is valid
                // while that lasts, and it has this index's layout.
                let item =
                    unsafe { Some(Item::at(entry.address())).filter(|&item| probe.matches(item, hash))? };
                if let Some(state) = entry.state().hit(self.now()) {
                    slot.offer_state(entry, state);
                }
                Some(Ok((item, hazard)))
            });
            match found {
                Some(Ok(found)) => return Some(found),
                None if self.is_current(version) => return None,
                _ => {}
            }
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
            let mutex = unsafe { self.shard(hash) };
            let shard = mutex.lock();
            if shard.covers(hash) {
                return Locked::new(self, mutex, shard, lane);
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
    pub(super) unsafe fn shard(&self, hash: u64) -> &Mutex<Shard> {
        // SAFETY: a shard is freed only after it has left the directory and every lane is swept.
        unsafe { self.directory.shard(hash).as_ref() }.unwrap_or(&self.first.0)
    }

    /// Leads readers and writers to new tables. Their shards are locked, and the tables that they
    /// replace have not been freed.
    pub(super) fn publish(&self, shards: &[(Prefix, Table, *const Mutex<Shard>)]) {
        for &(prefix, table, shard) in shards {
            let shard = if ptr::eq(shard, &self.first.0) { ptr::null_mut() } else { shard.cast_mut() };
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
