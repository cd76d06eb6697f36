//! What a read returns.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use floodwall_policies::expiry::Lifetime;

use super::counted::{Counted, Kept};
use super::hazard::Hazard;
use super::item::{Home, Item};
use super::memory::Memory;
use super::probe::{Invariant, Layout};
use crate::clock::Glimpse;

/// A protected item of layout `L`, which has not been checked for being fit to serve.
pub(crate) struct Found<'a, L> {
    item: Item<'a>,
    hazard: Hazard,
    memory: &'a Arc<Memory>,
    /// The clock during the lookup, if it was read.
    pub(crate) glimpse: Glimpse,
    layout: Invariant<L>,
}

impl<'a, L: Layout> Found<'a, L> {
    /// # Safety
    ///
    /// The item must have layout `L`, belong to `memory`, and be protected by `hazard`.
    #[inline(always)]
    pub(super) unsafe fn new(item: Item<'a>, hazard: Hazard, memory: &'a Arc<Memory>) -> Self {
        Self { item, hazard, memory, glimpse: Glimpse::NONE, layout: PhantomData }
    }

    /// Whether it plainly has a value to serve: it has no extras, or only a lifetime whose `end` is far off.
    #[inline(always)]
    pub(crate) fn outlasts(&self, end: impl FnOnce(Lifetime<'_>) -> u64) -> bool {
        self.item.header().is_plain()
            || self.item.sole_lifetime().is_some_and(|lifetime| self.glimpse.is_well_before(end(lifetime)))
    }

    #[inline(always)]
    pub(crate) fn item(&self) -> Item<'_> {
        self.item
    }

    #[inline]
    pub(crate) fn key(&self) -> &L::Key {
        // SAFETY: the item has this layout.
        unsafe { L::key(self.item) }
    }

    /// The value, unless the item is an absence.
    #[inline(always)]
    pub(crate) fn value(&self) -> Option<&L::Value> {
        // SAFETY: the item has this layout.
        (!self.item.header().is_absent()).then(|| unsafe { L::value(self.item) })
    }

    #[inline(always)]
    pub(crate) fn into_ref(self, stale: bool) -> Option<Ref<'a, L::Value>> {
        let value = self.value()?.into();
        Some(Ref {
            value,
            hold: ManuallyDrop::new(Hold::Hazard {
                item: self.item,
                memory: self.memory,
                hazard: self.hazard,
            }),
            stale,
        })
    }

    pub(crate) fn into_entry(self) -> Option<EntryRef<'a, L::Key, L::Value>> {
        Some(EntryRef { key: self.key().into(), value: self.into_ref(false)? })
    }
}

/// A value on loan from the cache.
///
/// The value stays valid and unchanged for as long as this is held, even if its entry is replaced
/// or evicted. It holds no lock, and may be sent to another thread or kept across an `.await`.
///
/// A `Ref` is for short holds, since it keeps the memory around its value from being put to other
/// uses. To keep a value for long, call [`into_owned`](Self::into_owned).
pub struct Ref<'a, T: ?Sized = [u8]> {
    /// Not a reference, which would claim to be valid until the end of any call that drops this.
    value: NonNull<T>,
    hold: ManuallyDrop<Hold<'a, T>>,
    stale: bool,
}

enum Hold<'a, T: ?Sized> {
    Hazard {
        item: Item<'a>,
        memory: &'a Arc<Memory>,
        hazard: Hazard,
    },
    /// The value was loaded, and need not be in the cache.
    Owned(Box<Owned<T>>),
}

impl<T: ?Sized> Drop for Ref<'_, T> {
    /// Written out so that it is inlined, and a hit's whole release is one store.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn release<T: ?Sized>(_: Box<Owned<T>>) {}
        // SAFETY: the field is not used again.
        match unsafe { ManuallyDrop::take(&mut self.hold) } {
            Hold::Hazard { hazard, .. } => drop(hazard),
            Hold::Owned(owned) => release(owned),
        }
    }
}

// SAFETY: this lends a `&T`, and any thread may release a hazard or an `Owned`.
unsafe impl<T: ?Sized + Sync> Send for Ref<'_, T> {}
// SAFETY: this lends a `&T`.
unsafe impl<T: ?Sized + Sync> Sync for Ref<'_, T> {}

impl<T: ?Sized> Ref<'_, T> {
    /// Whether the value is past its TTL. Only a load on a tenant that allows it returns such a one.
    ///
    /// It is called as `Ref::is_stale(&value)`, so that it cannot hide a method of the value.
    pub fn is_stale(this: &Self) -> bool {
        this.stale
    }

    /// A handle to the value that borrows nothing. An object is shared, as by an `Arc`. So are large
    /// bytes, which count against the budget until the handle is dropped. Small ones are copied.
    pub fn into_owned(self) -> Owned<T>
    where
        T: Lent,
    {
        Self::to_kept(&self)
    }

    pub(crate) fn to_kept(this: &Self) -> Owned<T>
    where
        T: Lent,
    {
        match *this.hold {
            Hold::Owned(ref owned) => Owned::clone(owned),
            Hold::Hazard { item, .. } if item.home() == Home::Slab => T::copy(this),
            Hold::Hazard { item, memory, .. } => Owned { value: this.value, kept: Kept::of(item, memory) },
        }
    }
}

/// The types that a [`Ref`] can lend: `[u8]`, and any object.
pub trait Lent {
    #[doc(hidden)]
    fn copy(value: &Self) -> Owned<Self>;
}

impl Lent for [u8] {
    fn copy(value: &Self) -> Owned {
        let kept = Kept::boxed(Counted::bytes(value));
        // SAFETY: the item holds bytes.
        Owned { value: unsafe { kept.item().value() }.into(), kept }
    }
}

impl<V> Lent for V {
    fn copy(_: &Self) -> Owned<Self> {
        unreachable!("objects are not in slabs")
    }
}

impl<T: ?Sized> From<Owned<T>> for Ref<'_, T> {
    fn from(owned: Owned<T>) -> Self {
        Self { value: owned.value, hold: ManuallyDrop::new(Hold::Owned(Box::new(owned))), stale: false }
    }
}

impl<T: ?Sized> Deref for Ref<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the hold keeps the item from being freed, and nothing changes its value.
        unsafe { self.value.as_ref() }
    }
}

/// A key and its value, on loan from the cache like a [`Ref`].
pub struct EntryRef<'a, K: ?Sized = [u8], V: ?Sized = [u8]> {
    key: NonNull<K>,
    value: Ref<'a, V>,
}

// SAFETY: this lends a `&K` and a `&V`, under the hold of a `Ref`.
unsafe impl<K: ?Sized + Sync, V: ?Sized + Sync> Send for EntryRef<'_, K, V> {}
// SAFETY: as for `Send`.
unsafe impl<K: ?Sized + Sync, V: ?Sized + Sync> Sync for EntryRef<'_, K, V> {}

impl<'a, K: ?Sized, V: ?Sized> EntryRef<'a, K, V> {
    /// The key.
    pub fn key(&self) -> &K {
        // SAFETY: the key lies in the item that `value` holds.
        unsafe { self.key.as_ref() }
    }

    /// The value.
    pub fn value(&self) -> &V {
        &self.value
    }

    /// The loan of the value alone.
    pub fn into_value(self) -> Ref<'a, V> {
        self.value
    }
}

impl<K: ?Sized, V: ?Sized> fmt::Debug for EntryRef<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntryRef").finish_non_exhaustive()
    }
}

/// A value that outlives its entry, its tenant and its cache. Clones share it.
pub struct Owned<T: ?Sized = [u8]> {
    value: NonNull<T>,
    kept: Kept,
}

// SAFETY: this lends a `&T`, and only keys and values that are `Send + Sync` are ever boxed.
unsafe impl<T: ?Sized + Sync> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Sync> Sync for Owned<T> {}

impl<T: ?Sized> Owned<T> {
    /// The value of a kept item, unless it is an absence.
    ///
    /// # Safety
    ///
    /// The item must have layout `L`.
    pub(super) unsafe fn of<L: Layout<Value = T>>(kept: Kept) -> Option<Self> {
        // SAFETY: the caller's promise.
        let value = (!kept.item().header().is_absent()).then(|| unsafe { L::value(kept.item()) })?.into();
        Some(Self { value, kept })
    }
}

impl<T: ?Sized> Clone for Owned<T> {
    fn clone(&self) -> Self {
        Self { value: self.value, kept: self.kept.clone() }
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

/// A large value is shared, and counts against the budget until the `Bytes` are dropped. A small one
/// is copied.
#[cfg(feature = "bytes")]
impl From<Ref<'_>> for bytes::Bytes {
    fn from(value: Ref<'_>) -> Self {
        match *value.hold {
            Hold::Hazard { item, .. } if item.home() == Home::Slab => Self::copy_from_slice(&value),
            _ => value.into_owned().into(),
        }
    }
}

#[cfg(feature = "bytes")]
impl From<Owned> for bytes::Bytes {
    fn from(value: Owned) -> Self {
        Self::from_owner(value)
    }
}
