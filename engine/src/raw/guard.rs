//! What a read returns.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::hazard::Hazard;
use super::item::{Counted, Home, Item};
use super::memory::Memory;

/// A value on loan from the cache.
///
/// The value stays valid and unchanged for as long as this is held, even if its entry is replaced
/// or evicted. It holds no lock, and may be sent to another thread or kept across an `.await`.
///
/// A `Ref` is for short holds, since it keeps the memory around its value from being put to other
/// uses. To keep a value for long, call `into_owned`.
pub struct Ref<'a, T: ?Sized = [u8]> {
    /// Not a reference, which would claim to be valid until the end of any call that drops this.
    value: NonNull<T>,
    item: Item<'a>,
    memory: &'a Arc<Memory>,
    _hazard: Hazard,
}

// SAFETY: this lends a `&T`, and any thread may release a hazard.
unsafe impl<T: ?Sized + Sync> Send for Ref<'_, T> {}
// SAFETY: this lends a `&T`.
unsafe impl<T: ?Sized + Sync> Sync for Ref<'_, T> {}

impl<'a, T: ?Sized> Ref<'a, T> {
    /// # Safety
    ///
    /// `value` must lie in `item`, which `hazard` must protect, and which must belong to `memory`.
    #[inline(always)]
    pub(super) unsafe fn new(value: &T, item: Item<'a>, hazard: Hazard, memory: &'a Arc<Memory>) -> Self {
        Self { value: value.into(), item, memory, _hazard: hazard }
    }

    fn share(&self) -> Option<Owned<T>> {
        let memory = (self.item.home() == Home::Run).then(|| Arc::clone(self.memory));
        Some(Owned { value: self.value, item: ManuallyDrop::new(self.item.share()?), memory })
    }
}

impl Ref<'_> {
    /// A handle to the value that borrows nothing. A small value is copied; a large one is shared,
    /// and counts against the budget until the handle is dropped.
    pub fn into_owned(self) -> Owned {
        self.share().unwrap_or_else(|| Owned::copy_of(&self))
    }
}

impl<V> Ref<'_, V> {
    /// A handle to the same object that borrows nothing, like an `Arc`.
    pub fn into_owned(self) -> Owned<V> {
        self.share().expect("objects are counted")
    }
}

impl<T: ?Sized> Deref for Ref<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the hazard keeps the item from being freed, and nothing changes its value.
        unsafe { self.value.as_ref() }
    }
}

/// A value that outlives its entry, its tenant and its cache. Clones share it.
pub struct Owned<T: ?Sized = [u8]> {
    value: NonNull<T>,
    item: ManuallyDrop<Counted>,
    /// Keeps a run mapped.
    memory: Option<Arc<Memory>>,
}

// SAFETY: this lends a `&T`, and only keys and values that are `Send + Sync` are ever boxed.
unsafe impl<T: ?Sized + Sync> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Sync> Sync for Owned<T> {}

impl Owned {
    fn copy_of(value: &[u8]) -> Self {
        let item = ManuallyDrop::new(Counted::bytes(value));
        // SAFETY: the item holds bytes.
        Self { value: unsafe { item.item().value() }.into(), item, memory: None }
    }
}

impl<T: ?Sized> Clone for Owned<T> {
    fn clone(&self) -> Self {
        let item = ManuallyDrop::new(self.item.item().share().expect("the item is counted"));
        Self { value: self.value, item, memory: self.memory.clone() }
    }
}

impl<T: ?Sized> Deref for Owned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: our share keeps the item from being freed, and nothing changes its value.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let item = unsafe { ManuallyDrop::take(&mut self.item) };
        match &self.memory {
            Some(memory) => memory.release_run(item),
            None => drop(item),
        }
    }
}

macro_rules! lends {
    ($name:literal, $type:ty) => {
        impl<T: ?Sized> AsRef<T> for $type {
            fn as_ref(&self) -> &T {
                self
            }
        }

        /// Values may be secret, and are not shown.
        impl<T: ?Sized> fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct($name).finish_non_exhaustive()
            }
        }
    };
}

lends!("Ref", Ref<'_, T>);
lends!("Owned", Owned<T>);
