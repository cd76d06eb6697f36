//! A map from names to weak references, which is read without a lock.
//!
//! It is an open-addressed table under crossbeam's epochs. Tenants come and go rarely, and what is
//! retired is small and has no destructor of the user's, so epochs suit it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use crossbeam_epoch::{self as epoch, Atomic, Owned, Shared};

/// The tag of a null slot that once had an entry, and so does not end a search.
const REMOVED: usize = 1;

struct Entry<T> {
    hash: u64,
    target: Weak<T>,
}

struct Slots<T>(Box<[Atomic<Entry<T>>]>);

impl<T> Slots<T> {
    fn new(len: usize) -> Self {
        Self((0..len).map(|_| Atomic::null()).collect())
    }

    /// The slots that `hash` may be in, in order and without end.
    fn probe(&self, hash: u64) -> impl Iterator<Item = &Atomic<Entry<T>>> {
        (0..).map(move |step| &self.0[(hash as usize).wrapping_add(step) & (self.0.len() - 1)])
    }
}

/// The readers' side.
pub(crate) struct Names<T>(Arc<Current<T>>);

/// The one writer's side.
pub(crate) struct NamesWriter<T> {
    current: Arc<Current<T>>,
    len: usize,
    /// Slots that have ever had an entry. At least half never have.
    touched: usize,
}

struct Current<T>(Atomic<Slots<T>>);

pub(crate) fn new<T>() -> (Names<T>, NamesWriter<T>) {
    let current = Arc::new(Current(Atomic::new(Slots::new(4))));
    (Names(Arc::clone(&current)), NamesWriter { current, len: 0, touched: 0 })
}

impl<T> Current<T> {
    fn slots<'g>(&self, guard: &'g epoch::Guard) -> &'g Slots<T> {
        // SAFETY: the pointer is never null, and old tables are freed through the epochs.
        unsafe { self.0.load(Acquire, guard).deref() } // Pairs with the release in `rehash`.
    }
}

impl<T> Names<T> {
    /// The target that was entered under `hash` and passes `is_it`.
    pub(crate) fn find(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let guard = &epoch::pin();
        let entries = self.0.slots(guard).probe(hash).map(|slot| slot.load(Acquire, guard));
        entries
            .take_while(|entry| *entry != Shared::null())
            // SAFETY: entries are freed through the epochs, and the acquire pairs with `insert`.
            .filter_map(|entry| unsafe { entry.as_ref() })
            .filter(|entry| entry.hash == hash)
            .find_map(|entry| entry.target.upgrade().filter(|target| is_it(target)))
    }
}

impl<T: Send + Sync + 'static> NamesWriter<T> {
    pub(crate) fn insert(&mut self, hash: u64, target: &Arc<T>) {
        let guard = &epoch::pin();
        if 2 * (self.touched + 1) > self.current.slots(guard).0.len() {
            self.rehash(guard);
        }
        let slot =
            self.current.slots(guard).probe(hash).find(|slot| slot.load(Relaxed, guard) == Shared::null());
        slot.expect("the probe has no end")
            .store(Owned::new(Entry { hash, target: Arc::downgrade(target) }), Release);
        self.len += 1;
        self.touched += 1;
    }

    pub(crate) fn remove(&mut self, hash: u64, target: &T) {
        let guard = &epoch::pin();
        let slots = self.current.slots(guard).probe(hash).map(|slot| (slot, slot.load(Relaxed, guard)));
        let leads_there = |entry: Shared<'_, Entry<T>>| {
            // SAFETY: only we free entries.
            unsafe { entry.as_ref() }.is_some_and(|entry| std::ptr::eq(entry.target.as_ptr(), target))
        };
        if let Some((slot, entry)) =
            slots.take_while(|(_, entry)| *entry != Shared::null()).find(|(_, entry)| leads_there(*entry))
        {
            slot.store(Shared::null().with_tag(REMOVED), Release);
            // SAFETY: the entry is in no table that a later reader can load.
            unsafe { guard.defer_destroy(entry) };
            self.len -= 1;
        }
    }

    fn rehash(&mut self, guard: &epoch::Guard) {
        let new = Slots::new((3 * self.len + 4).next_power_of_two());
        for entry in self.current.slots(guard).0.iter().map(|slot| slot.load(Relaxed, guard)) {
            // SAFETY: only we free entries.
            if let Some(Entry { hash, .. }) = unsafe { entry.as_ref() } {
                let slot = new.probe(*hash).find(|slot| slot.load(Relaxed, guard).is_null());
                slot.expect("the probe has no end").store(entry, Relaxed);
            }
        }
        let old = self.current.0.swap(Owned::new(new), Release, guard);
        // SAFETY: later readers load the new table. Dropping the old one does not drop its entries.
        unsafe { guard.defer_destroy(old) };
        guard.flush();
        self.touched = self.len;
    }
}

impl<T> Drop for Current<T> {
    fn drop(&mut self) {
        // SAFETY: both sides are gone, so nothing else can reach the table or its entries.
        unsafe {
            let slots = std::mem::take(&mut self.0).into_owned().into_box();
            slots.0.into_iter().for_each(|slot| drop(slot.try_into_owned()));
        }
    }
}
