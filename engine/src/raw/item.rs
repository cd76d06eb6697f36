//! How an entry lies in memory. Items never change once they are published.
//!
//! ```text
//! small bytes, in a slab:                                header  extras  key  value
//! large bytes, in a run:    (none)  holders  hash        header  extras  key  value
//! an object, boxed:         drop    holders  hash        header  extras  (K, V)
//!                                                        ^ the item's address
//! ```
//!
//! The last two are *counted*: they never move, so an [`Owned`](crate::Owned) can share them.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};
use std::{mem, slice};

use floodwall_allocator::{Class, Geometry};

use super::probe::Hasher;
use crate::sync::mapped;

/// The longest key, in bytes.
pub const MAX_KEY_LEN: usize = 64 << 10;
/// The longest value, in bytes.
pub const MAX_VALUE_LEN: usize = 4 << 30;

const WORD: usize = 8;
/// What `malloc` adds to a box, about.
const BOX_OVERHEAD: usize = 8;

/// An item's first word.
///
/// ```text
///               63       41 40       25 24      8 7     6 5      3   2     1        0
/// small bytes  |   owner   | value len | key len | spare | extras | spare |   0    |    0    |
/// large bytes  |       value len       | key len | spare | extras | spare |   0    | counted |
/// object       |            heap bytes           | spare | extras | spare | object | counted |
/// ```
///
/// `extras` counts the words between the header and the key. Compaction finds a small item's slot
/// through its `owner`, the tenant's id.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Header(u64);

impl Header {
    const COUNTED: u64 = 1;
    const OBJECT: u64 = 2;
    const EXTRA_BYTES: u64 = 7 << 3;
    pub(crate) const MAX_OWNER: usize = (1 << 23) - 1;
    pub(crate) const MAX_HEAP_BYTES: usize = (1 << 56) - 1;

    #[inline]
    fn key_len(self) -> usize {
        (self.0 >> 8) as usize & 0x1_FFFF
    }

    #[inline]
    fn value_len(self) -> usize {
        (self.0 >> 25) as usize & if self.is_counted() { usize::MAX } else { 0xFFFF }
    }

    #[inline]
    fn is_counted(self) -> bool {
        self.0 & Self::COUNTED != 0
    }

    /// The distance from the header to what follows the extras.
    #[inline]
    fn len(self) -> usize {
        WORD + (self.0 & Self::EXTRA_BYTES) as usize
    }
}

/// What comes before a counted item's header.
#[repr(C)]
struct Prefix {
    /// Drops and deallocates a boxed item. A run has none.
    destroy: Option<unsafe fn(Item<'_>)>,
    /// The cache, while it has the item, and each `Owned`.
    holders: AtomicUsize,
    hash: u64,
}

const PREFIX: usize = size_of::<Prefix>();
const _: () = assert!(PREFIX == 3 * WORD && size_of::<Header>() == WORD);

/// The memory that an entry takes. `payload + headers <= charge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub(crate) payload: usize,
    pub(crate) headers: usize,
    pub(crate) charge: usize,
}

impl Footprint {
    /// The footprint of `payload` bytes of key and value, and whether they need a run.
    #[inline]
    pub(crate) fn of_bytes(payload: usize, geometry: &Geometry) -> (Self, Option<Class>) {
        match geometry.class(WORD + payload) {
            Some(class) => (Self { payload, headers: WORD, charge: class.size() }, Some(class)),
            None => {
                let headers = PREFIX + WORD;
                (Self { payload, headers, charge: geometry.rounded(headers + payload) }, None)
            }
        }
    }

    #[inline]
    fn of_object(payload: usize) -> Self {
        let headers = PREFIX + WORD;
        Self { payload, headers, charge: (headers + payload + BOX_OVERHEAD).next_multiple_of(16) }
    }
}

/// Where an item's memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Slab,
    Run,
    Box,
}

/// An item that stays valid for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a>(NonNull<Header>, PhantomData<&'a Header>);

// SAFETY: an item is immutable apart from its atomics, and objects are `Send + Sync`.
unsafe impl Send for Item<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Item<'_> {}

impl<'a> Item<'a> {
    /// # Safety
    ///
    /// `address` must be that of a completely written item, which is not freed during `'a`.
    #[inline(always)]
    pub(super) unsafe fn at(address: usize) -> Self {
        // SAFETY: an item's address is not null.
        Self(unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) }, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    fn header(self) -> Header {
        mapped::read(self.address());
        // SAFETY: the item is valid, and its header does not change.
        unsafe { self.0.read() }
    }

    #[inline]
    fn prefix(self) -> Option<&'a Prefix> {
        // SAFETY: a counted item has a prefix, in the same allocation.
        self.header().is_counted().then(|| unsafe { self.0.byte_sub(PREFIX).cast().as_ref() })
    }

    #[inline]
    pub(crate) fn home(self) -> Home {
        self.prefix()
            .map_or(Home::Slab, |prefix| if prefix.destroy.is_some() { Home::Box } else { Home::Run })
    }

    /// The key's hash. Small items do not store it.
    #[inline(always)]
    pub(super) fn hash(self, hasher: &Hasher) -> u64 {
        match self.stored_hash() {
            Some(hash) => hash,
            // SAFETY: an item with no prefix holds bytes.
            None => hasher.bytes(unsafe { self.key() }),
        }
    }

    #[inline(always)]
    pub(super) fn stored_hash(self) -> Option<u64> {
        self.prefix().map(|prefix| prefix.hash)
    }

    /// The id of the tenant that a small item belongs to.
    #[inline]
    pub(super) fn owner(self) -> usize {
        (self.header().0 >> 41) as usize
    }

    #[inline(always)]
    pub(crate) fn footprint(self, geometry: &Geometry) -> Footprint {
        self.placement(geometry).0
    }

    /// The item's footprint, and the class of its chunk unless it is counted.
    #[inline(always)]
    pub(super) fn placement(self, geometry: &Geometry) -> (Footprint, Option<Class>) {
        let header = self.header();
        if header.0 & Header::OBJECT != 0 {
            return (Footprint::of_object((header.0 >> 8) as usize), None);
        }
        Footprint::of_bytes(header.key_len() + header.value_len(), geometry)
    }

    /// The length of a small item.
    #[inline]
    pub(super) fn len(self) -> usize {
        let header = self.header();
        header.len() + header.key_len() + header.value_len()
    }

    /// The start of a counted item's allocation.
    pub(super) fn base(self) -> usize {
        self.address() - PREFIX
    }

    /// # Safety
    ///
    /// The item must hold bytes.
    #[inline(always)]
    pub(super) unsafe fn key(self) -> &'a [u8] {
        let header = self.header();
        // SAFETY: the key follows the extras, and has this length.
        unsafe { slice::from_raw_parts(self.0.byte_add(header.len()).cast().as_ptr(), header.key_len()) }
    }

    /// # Safety
    ///
    /// The item must hold bytes.
    #[inline(always)]
    pub(super) unsafe fn value(self) -> &'a [u8] {
        let header = self.header();
        // SAFETY: the value follows the key, and has this length.
        unsafe {
            slice::from_raw_parts(
                self.0.byte_add(header.len() + header.key_len()).cast().as_ptr(),
                header.value_len(),
            )
        }
    }

    /// # Safety
    ///
    /// The item must have been made by `Counted::object::<K, V>`.
    #[inline(always)]
    pub(super) unsafe fn object<K, V>(self) -> &'a (K, V) {
        // SAFETY: `Counted::object` wrote the pair here.
        unsafe { self.object_ptr::<K, V>().as_ref() }
    }

    #[inline(always)]
    fn object_ptr<K, V>(self) -> NonNull<(K, V)> {
        let offset = (PREFIX + self.header().len()).next_multiple_of(align_of::<(K, V)>()) - PREFIX;
        // SAFETY: this is only called on objects, whose allocation reaches this far.
        unsafe { self.0.byte_add(offset).cast() }
    }

    /// Becomes one more holder of a counted item.
    pub(super) fn share(self) -> Option<Counted> {
        // As in `Arc`: whatever keeps the item valid for us also keeps the count above zero.
        if self.prefix()?.holders.fetch_add(1, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Some(Counted(Item(self.0, PhantomData)))
    }
}

/// Writes a byte item at the start of an allocation, and returns the item's address.
///
/// # Safety
///
/// `base` must be aligned, unshared, and as large as `Footprint::of_bytes` says for `home`. The
/// lengths and the owner must be within their limits.
#[inline(always)]
pub(super) unsafe fn write_bytes(
    base: usize,
    home: Home,
    owner: usize,
    hash: u64,
    key: &[u8],
    value: &[u8],
) -> usize {
    let mut at = ptr::with_exposed_provenance_mut::<u8>(base);
    let lengths = (value.len() as u64) << 25 | (key.len() as u64) << 8;
    // SAFETY: the caller gives us room for all of these.
    unsafe {
        if home == Home::Slab {
            at.cast::<u64>().write((owner as u64) << 41 | lengths);
        } else {
            let destroy = (home == Home::Box).then_some(destroy_bytes as unsafe fn(Item<'_>));
            at.cast::<Prefix>().write(Prefix { destroy, holders: 1.into(), hash });
            at = at.add(PREFIX);
            at.cast::<u64>().write(lengths | Header::COUNTED);
        }
        match (key.first_chunk::<16>(), key.last_chunk::<16>()) {
            // The usual lengths, without a call.
            (Some(&first), Some(&last)) if key.len() <= 32 => {
                at.add(WORD).cast::<[u8; 16]>().write(first);
                at.add(WORD + key.len() - 16).cast::<[u8; 16]>().write(last);
            }
            _ => at.add(WORD).copy_from_nonoverlapping(key.as_ptr(), key.len()),
        }
        at.add(WORD + key.len()).copy_from_nonoverlapping(value.as_ptr(), value.len());
    }
    mapped::write(at.addr());
    at.addr()
}

/// One holder's share of a counted item. The last holder of a box destroys it. The last holder of
/// a run must free it through [`Counted::release_run`].
#[derive(Debug)]
pub(crate) struct Counted(Item<'static>);

impl Counted {
    /// Boxes an object that owns `heap_bytes` elsewhere.
    #[inline]
    pub(super) fn object<K: Send + Sync + 'static, V: Send + Sync + 'static>(
        pair: (K, V),
        hash: u64,
        heap_bytes: usize,
    ) -> Self {
        let payload = heap_bytes.saturating_add(size_of::<(K, V)>()).min(Header::MAX_HEAP_BYTES);
        let base = allocate(object_layout::<K, V>());
        // SAFETY: the layout has room for the prefix, the header and the pair, each aligned.
        unsafe {
            base.cast().write(Prefix { destroy: Some(destroy_object::<K, V>), holders: 1.into(), hash });
            let header = base.add(PREFIX).cast();
            header.write(Header((payload as u64) << 8 | Header::OBJECT | Header::COUNTED));
            let item = Item::at(header.expose_provenance().get());
            mapped::write(item.address());
            item.object_ptr::<K, V>().write(pair);
            Self(item)
        }
    }

    /// Boxes a copy of `value`, with no key.
    pub(super) fn bytes(value: &[u8]) -> Self {
        assert!(value.len() <= MAX_VALUE_LEN);
        let base = allocate(bytes_layout(value.len())).expose_provenance().get();
        // SAFETY: the layout fits a counted item with this value, which is written before it is read.
        Self(unsafe { Item::at(write_bytes(base, Home::Box, 0, 0, &[], value)) })
    }

    /// # Safety
    ///
    /// The item must be counted, and the caller must give up one holder's share of it.
    #[inline]
    pub(super) unsafe fn from_address(address: usize) -> Self {
        // SAFETY: the share keeps the item valid, and `item` lends it no longer than that.
        Self(unsafe { Item::at(address) })
    }

    #[inline]
    pub(crate) fn item(&self) -> Item<'_> {
        self.0
    }

    /// Gives up a share of a run. If it was the last, returns the item for the caller to free.
    pub(super) fn release_run(self) -> Option<Item<'static>> {
        let this = mem::ManuallyDrop::new(self);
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
}

impl Drop for Counted {
    #[inline]
    fn drop(&mut self) {
        let destroy = self.0.prefix().and_then(|prefix| prefix.destroy);
        if self.is_last_after_release()
            && let Some(destroy) = destroy
        {
            mapped::write(self.0.address());
            // SAFETY: the item was made with this function, and nothing else refers to it.
            unsafe { destroy(self.0) };
        }
    }
}

#[inline]
fn allocate(layout: Layout) -> NonNull<u8> {
    // SAFETY: every layout here includes a prefix, so it is not empty.
    NonNull::new(unsafe { alloc::alloc(layout) }).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

#[inline]
fn object_layout<K, V>() -> Layout {
    Layout::new::<(Prefix, Header)>().extend(Layout::new::<(K, V)>()).expect("the pair fits in memory").0
}

fn bytes_layout(len: usize) -> Layout {
    Layout::from_size_align(PREFIX + WORD + len, WORD).expect("the length is limited")
}

/// Frees a box when dropped, so that a panicking destructor leaks nothing.
struct Allocation(usize, Layout);

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: only the two functions below make this, from a box and the layout that it was given.
        unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(self.0), self.1) };
    }
}

/// # Safety
///
/// The item must have been made by `Counted::object::<K, V>`, and must not be used again.
unsafe fn destroy_object<K, V>(item: Item<'_>) {
    let _allocation = Allocation(item.base(), object_layout::<K, V>());
    // SAFETY: the pair is valid, and the caller has the last reference to it.
    unsafe { item.object_ptr::<K, V>().drop_in_place() };
}

/// # Safety
///
/// The item must have been made by `Counted::bytes`, and must not be used again.
unsafe fn destroy_bytes(item: Item<'_>) {
    drop(Allocation(item.base(), bytes_layout(item.header().value_len())));
}
