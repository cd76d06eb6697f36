//! Items that are shared by counting their holders: boxes and runs.

use std::alloc::Layout;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::empty_box::EmptyBox;
use super::header::{Form, Header};
use super::item::{self, Home, Item, PREFIX};
use super::memory::Memory;
use crate::limits::MAX_VALUE_LEN;
use crate::sync::mapped;

/// One holder's share of a counted item. The last holder of a box destroys it. The last holder of
/// a run must free it through [`Counted::release_run`].
pub(crate) struct Counted(Item<'static>);

impl Counted {
    /// Boxes an object that owns `heap_bytes` elsewhere. It has a value unless `form` is an absence's.
    #[inline(always)]
    pub(super) fn object<K, V>(
        memory: &Memory,
        key: K,
        value: Option<V>,
        form: Form<'_>,
        hash: u64,
        heap_bytes: usize,
    ) -> Self
    where
        K: Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        assert!(value.is_none() == form.header().is_absent());
        let layout = object_layout::<K, V>(form.header());
        let header =
            form.header().object(heap_bytes.saturating_add(layout.size() - PREFIX - form.header().len()));
        let empty = memory.background_lane().take_box().filter(|empty| empty.layout() == layout);
        let base = empty.unwrap_or_else(|| EmptyBox::new(layout)).into_base();
        // SAFETY: the layout has room for each of these, aligned.
        unsafe {
            let address = item::write_prefix(base, Some(destroy_object::<K, V>), hash);
            item::write_header(address, header, form);
            let fields = Item::at(address).fields::<K, V>();
            fields.0.write(key);
            value.into_iter().for_each(|value| fields.1.write(value));
            Self(Item::at(address))
        }
    }

    /// Boxes a copy of `value`, with no key.
    pub(super) fn bytes(value: &[u8]) -> Self {
        assert!(value.len() <= MAX_VALUE_LEN);
        let header = Form::PLAIN.header().large(0, value.len());
        // SAFETY: the layout fits a counted item with this header, which is written before it is read.
        unsafe {
            let address = allocate_bytes(header);
            item::write_bytes(address, header, Form::PLAIN, &[], value);
            Self(Item::at(address))
        }
    }

    /// Another share of a counted item, or a boxed copy of a small one.
    pub(super) fn of(item: Item<'_>) -> Self {
        let Some(prefix) = item.prefix() else {
            let header = item.header().large(item.header().key_len(), item.header().value_len());
            // SAFETY: the item is small, and the layout fits its counted form.
            return unsafe {
                let address = allocate_bytes(header);
                item.copy_to(address, header);
                Self(Item::at(address))
            };
        };
        // As in `Arc`: whatever keeps the item valid for us also keeps the count above zero.
        if prefix.holders.fetch_add(1, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        // SAFETY: we have just taken a share.
        unsafe { Self::from_address(item.address()) }
    }

    /// # Safety
    ///
    /// The item must be counted, and the caller must give up one holder's share of it.
    #[inline]
    pub(super) unsafe fn from_address(address: usize) -> Self {
        // SAFETY: the share keeps the item valid, and `item` lends it no longer than that.
        Self(unsafe { Item::at(address) })
    }

    #[inline(always)]
    pub(super) fn item(&self) -> Item<'_> {
        self.0
    }

    /// Gives up a share of a run. If it was the last, returns the item for the caller to free.
    pub(super) fn release_run(self) -> Option<Item<'static>> {
        let this = ManuallyDrop::new(self);
        this.is_last_after_release().then_some(this.0)
    }

    /// Gives up this share, with the orderings of `Arc`.
    #[inline]
    fn is_last_after_release(&self) -> bool {
        let holders = &self.0.prefix().expect("the item is counted").holders;
        // A new holder needs an old one or a hazard. The cache lets go only once there is no hazard.
        let last = holders.load(Acquire) == 1 || holders.fetch_sub(1, Release) == 1;
        if last {
            fence(Acquire);
        }
        last
    }

    /// Gives up a share of a box. If it was the last, drops what is in the box, and returns that.
    #[inline]
    pub(super) fn release_box(self) -> Option<EmptyBox> {
        // SAFETY: the share is not used again.
        unsafe { ManuallyDrop::new(self).release() }
    }

    /// # Safety
    ///
    /// This share must not be used again.
    #[inline]
    unsafe fn release(&self) -> Option<EmptyBox> {
        let destroy = self.0.prefix().and_then(|prefix| prefix.destroy);
        let destroy = self.is_last_after_release().then_some(destroy)??;
        mapped::forget(self.0.address());
        // SAFETY: the item was made with this function, and nothing else refers to it.
        Some(unsafe { destroy(self.0) })
    }
}

impl Drop for Counted {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it is being dropped.
        drop(unsafe { self.release() });
    }
}

/// An item that is kept for as long as one likes, whatever becomes of its cache.
pub(super) struct Kept {
    counted: ManuallyDrop<Counted>,
    /// Keeps a run mapped.
    memory: Option<Arc<Memory>>,
}

impl Kept {
    /// Shares a counted item of `memory`, or copies a small one.
    pub(super) fn of(item: Item<'_>, memory: &Arc<Memory>) -> Self {
        Self {
            counted: ManuallyDrop::new(Counted::of(item)),
            memory: (item.home() == Home::Run).then(|| Arc::clone(memory)),
        }
    }

    pub(super) fn boxed(counted: Counted) -> Self {
        assert!(counted.item().home() == Home::Box);
        Self { counted: ManuallyDrop::new(counted), memory: None }
    }

    #[inline]
    pub(super) fn item(&self) -> Item<'_> {
        self.counted.item()
    }
}

impl Clone for Kept {
    fn clone(&self) -> Self {
        Self { counted: ManuallyDrop::new(Counted::of(self.item())), memory: self.memory.clone() }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let counted = unsafe { ManuallyDrop::take(&mut self.counted) };
        match &self.memory {
            Some(memory) => memory.release_run(counted),
            None => drop(counted),
        }
    }
}

#[inline(always)]
fn object_layout<K, V>(header: Header) -> Layout {
    let size = item::offsets::<K, V>(header).1 + if header.is_absent() { 0 } else { size_of::<V>() };
    Layout::from_size_align(size, align_of::<(K, V, Header)>()).expect("the entry fits in memory")
}

fn bytes_layout(header: Header) -> Layout {
    let size = PREFIX + header.len() + header.key_len() + header.value_len();
    Layout::from_size_align(size, align_of::<Header>()).expect("the lengths are limited")
}

/// Makes a box for bytes with this `header`, and returns the item's address. Only its prefix is written.
#[inline]
fn allocate_bytes(header: Header) -> usize {
    // SAFETY: the box is new, and has the layout that `destroy_bytes` expects.
    unsafe { item::write_prefix(EmptyBox::new(bytes_layout(header)).into_base(), Some(destroy_bytes), 0) }
}

/// # Safety
///
/// The item must have been made by `Counted::object::<K, V>`, and must not be used again.
unsafe fn destroy_object<K, V>(item: Item<'_>) -> EmptyBox {
    /// Drops its target where it lies, even if another's destructor has panicked.
    struct Field<T>(NonNull<T>);

    impl<T> Drop for Field<T> {
        fn drop(&mut self) {
            // SAFETY: each is made once, for a field of a box that nothing else refers to.
            unsafe { self.0.drop_in_place() };
        }
    }

    let (header, (key, value)) = (item.header(), item.fields::<K, V>());
    // SAFETY: the box has this layout, and outlasts its fields here.
    let empty = unsafe { EmptyBox::from_base(item.base(), object_layout::<K, V>(header)) };
    drop(((!header.is_absent()).then(|| Field(value)), Field(key)));
    empty
}

/// # Safety
///
/// The item must be boxed bytes, and must not be used again.
unsafe fn destroy_bytes(item: Item<'_>) -> EmptyBox {
    // SAFETY: the caller has the last reference to the box, which has this layout.
    unsafe { EmptyBox::from_base(item.base(), bytes_layout(item.header())) }
}
