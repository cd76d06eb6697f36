//! How an entry lies in memory. Only its extras ever change once it is published, and atomically.
//!
//! ```text
//! small bytes, in a slab:                            header  extras  key  value
//! large bytes, in a run:    (none)  holders  hash    header  extras  key  value
//! an object, boxed:         drop    holders  hash    header  extras  K    V
//!                                                    ^ the item's address
//! ```
//!
//! The last two are [counted](super::counted): they never move, so they can be shared.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicUsize;

use floodwall_allocator::{Class, Geometry};
use floodwall_policies::Word;
use floodwall_policies::expiry::Lifetime;

use super::empty_box::EmptyBox;
use super::header::{Form, Header};
use super::probe::Hasher;
use crate::sync::mapped;

/// What `malloc` adds to a box, about.
const BOX_OVERHEAD: usize = 8;

/// Drops what is in a boxed item.
type Destroy = unsafe fn(Item<'_>) -> EmptyBox;

/// What comes before a counted item's header.
#[repr(C)]
pub(super) struct Prefix {
    /// A run has none.
    pub(super) destroy: Option<Destroy>,
    /// The cache, while it has the item, and each `Kept`.
    pub(super) holders: AtomicUsize,
    pub(super) hash: u64,
}

pub(super) const PREFIX: usize = size_of::<Prefix>();
const _: () = assert!(PREFIX == 24);

/// The memory that an entry takes. `payload + headers <= charge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub(crate) payload: usize,
    pub(crate) headers: usize,
    pub(crate) charge: usize,
}

impl Footprint {
    /// The footprint of `payload` bytes of key and value, and their class unless they need a run.
    #[inline(always)]
    pub(super) fn of_bytes(header: Header, payload: usize, geometry: &Geometry) -> (Self, Option<Class>) {
        match geometry.class(header.len() + payload) {
            Some(class) => (Self { payload, headers: header.len(), charge: class.size() }, Some(class)),
            None => {
                let headers = PREFIX + header.len();
                (Self { payload, headers, charge: geometry.rounded(headers + payload) }, None)
            }
        }
    }
}

/// Where an item's memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Slab,
    Run,
    Box,
}

/// An item that stays valid for `'a`, with a copy of its header.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a>(NonNull<Header>, Header, PhantomData<&'a Header>);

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
        mapped::read(address);
        // SAFETY: the caller's promise, and a header does not change.
        unsafe {
            let header = NonNull::<Header>::new_unchecked(ptr::with_exposed_provenance_mut(address));
            Self(header, header.read(), PhantomData)
        }
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    pub(crate) fn header(self) -> Header {
        mapped::read(self.address());
        self.1
    }

    #[inline(always)]
    pub(super) fn prefix(self) -> Option<&'a Prefix> {
        // SAFETY: a counted item has a prefix, in the same allocation.
        self.header().is_counted().then(|| unsafe { self.0.byte_sub(PREFIX).cast().as_ref() })
    }

    #[inline(always)]
    fn extra_words(self) -> &'a [Word] {
        // SAFETY: this many words follow the header, and they are only ever accessed atomically.
        unsafe { slice::from_raw_parts(self.0.add(1).cast().as_ptr(), self.header().len() / 8 - 1) }
    }

    /// Its lifetime if it has one, and its birth and tags if it has those.
    #[inline(always)]
    pub(crate) fn extras(self) -> (Option<Lifetime<'a>>, &'a [Word]) {
        if !self.header().is_timed() {
            return (None, self.extra_words());
        }
        let (lifetime, tags) = Lifetime::parse(self.extra_words());
        (Some(lifetime), tags)
    }

    /// Its lifetime, if it has a value, and a deadline as its only extra.
    #[inline(always)]
    pub(super) fn sole_lifetime(self) -> Option<Lifetime<'a>> {
        self.header().has_deadline_alone().then(|| Lifetime::bare(&self.extra_words()[0]))
    }

    /// When it is of no more use, if ever.
    #[inline(always)]
    pub(crate) fn end(self) -> Option<u64> {
        self.sole_lifetime().map(Lifetime::fresh_until).or_else(|| self.extras().0.map(Lifetime::end))
    }

    #[inline]
    pub(super) fn home(self) -> Home {
        self.prefix()
            .map_or(Home::Slab, |prefix| if prefix.destroy.is_some() { Home::Box } else { Home::Run })
    }

    /// The key's hash. Small items do not store it.
    #[inline(always)]
    pub(super) fn hash(self, hasher: &Hasher) -> u64 {
        match self.prefix() {
            Some(prefix) => prefix.hash,
            // SAFETY: an item with no prefix holds bytes.
            None => hasher.bytes(unsafe { self.key() }),
        }
    }

    #[inline(always)]
    pub(crate) fn footprint(self, geometry: &Geometry) -> Footprint {
        self.placement(geometry).0
    }

    /// The item's footprint, and the class of its chunk unless it is counted.
    #[inline(always)]
    pub(super) fn placement(self, geometry: &Geometry) -> (Footprint, Option<Class>) {
        let header = self.header();
        let bytes = || Footprint::of_bytes(header, header.key_len() + header.value_len(), geometry);
        if !header.is_counted() {
            return bytes(); // Knowing that, the compiler makes it much shorter.
        }
        let Some(payload) = header.object_payload() else { return bytes() };
        let headers = PREFIX + header.len();
        (Footprint { payload, headers, charge: (headers + payload + BOX_OVERHEAD + 15) & !15 }, None)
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
        let (header, start) = (self.header(), self.header().len() + self.header().key_len());
        // SAFETY: the value follows the key, and has this length.
        unsafe { slice::from_raw_parts(self.0.byte_add(start).cast().as_ptr(), header.value_len()) }
    }

    /// Where an object's key and value lie, if they are of these types.
    #[inline(always)]
    pub(super) fn fields<K, V>(self) -> (NonNull<K>, NonNull<V>) {
        let (key, value) = offsets::<K, V>(self.header());
        // SAFETY: an address has 48 bits, so this cannot wrap to zero.
        let at = |offset: usize| unsafe {
            NonNull::new_unchecked(self.0.as_ptr().wrapping_byte_add(offset - PREFIX))
        };
        (at(key).cast(), at(value).cast())
    }

    /// Copies a small item to `address`, with `header` in place of its own.
    ///
    /// # Safety
    ///
    /// The item must be small, and there must be unshared, aligned room for it at `address`.
    pub(super) unsafe fn copy_to(self, address: usize, header: Header) {
        let to = ptr::with_exposed_provenance_mut::<Header>(address);
        // SAFETY: the caller's promise. Readers may be changing the extras, but nothing else.
        unsafe {
            to.write(header);
            self.extra_words()
                .iter()
                .enumerate()
                .for_each(|(nth, word)| to.add(1 + nth).cast::<u64>().write(word.get()));
            let (from, to) =
                (self.0.byte_add(header.len()).cast::<u8>(), to.byte_add(header.len()).cast::<u8>());
            to.copy_from_nonoverlapping(from.as_ptr(), self.header().key_len() + self.header().value_len());
        }
        mapped::write(address);
    }
}

/// The offsets of an object's key and value in its box.
#[inline(always)]
pub(super) fn offsets<K, V>(header: Header) -> (usize, usize) {
    let key = (PREFIX + header.len()).next_multiple_of(align_of::<K>());
    (key, (key + size_of::<K>()).next_multiple_of(align_of::<V>()))
}

/// Writes a header, which was made from `form`'s, and the extras after it.
///
/// # Safety
///
/// There must be unshared, aligned room for both at `address`.
#[inline(always)]
pub(super) unsafe fn write_header(address: usize, header: Header, form: Form<'_>) {
    let at = ptr::with_exposed_provenance_mut::<Header>(address);
    // SAFETY: the caller's promise.
    unsafe {
        at.write(header);
        form.each_word(|nth, word| at.add(1 + nth).cast::<u64>().write(word));
    }
    mapped::write(address);
}

/// Writes a byte item's header, extras, key and value.
///
/// # Safety
///
/// There must be unshared, aligned room for them at `address`. The header must have been made from
/// `form`'s, with these lengths.
#[inline(always)]
pub(super) unsafe fn write_bytes(address: usize, header: Header, form: Form<'_>, key: &[u8], value: &[u8]) {
    let at = ptr::with_exposed_provenance_mut::<u8>(address + header.len());
    // SAFETY: the caller's promise.
    unsafe {
        write_header(address, header, form);
        match key.len() {
            // The usual lengths, without a call.
            17..=32 => copy_ends::<16>(key, at),
            8..=16 => copy_ends::<8>(key, at),
            len => at.copy_from_nonoverlapping(key.as_ptr(), len),
        }
        at.add(key.len()).copy_from_nonoverlapping(value.as_ptr(), value.len());
    }
}

/// Copies the first and the last `N` of `bytes`.
///
/// # Safety
///
/// There must be unshared room for `bytes` at `to`.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(bytes: &[u8], to: *mut u8) {
    for offset in [0, bytes.len() - N] {
        // SAFETY: the caller's promise.
        unsafe { to.add(offset).copy_from_nonoverlapping(bytes[offset..][..N].as_ptr(), N) };
    }
}

/// Writes the prefix of a counted item with one holder, and returns the item's address.
///
/// # Safety
///
/// There must be unshared, aligned room for it at `base`.
#[inline(always)]
pub(super) unsafe fn write_prefix(base: usize, destroy: Option<Destroy>, hash: u64) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        ptr::with_exposed_provenance_mut::<Prefix>(base).write(Prefix { destroy, holders: 1.into(), hash })
    };
    base + PREFIX
}
