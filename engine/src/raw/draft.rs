//! Entries on their way in.

use std::marker::PhantomData;

use floodwall_allocator::{Class, Geometry};

use super::counted::{Counted, Kept};
use super::guard::{Lent, Owned};
use super::header::{Extras, Form, Header};
use super::index::Index;
use super::item::Footprint;
use super::probe::{Flat, Layout, Pair};
use crate::Error;
use crate::limits::{MAX_KEY_LEN, MAX_VALUE_LEN};

/// The memory that a draft asks for.
#[derive(Clone, Copy)]
pub enum Shape {
    Chunk(Class),
    Run,
    /// It is already in a box, at this address.
    Boxed(usize),
}

/// Writes a value, and returns whether it could.
type Fill<'a> = dyn FnMut(&mut [u8]) -> bool + 'a;

type Key<D> = <<D as Draft>::Layout as Layout>::Key;
pub(super) type Value<D> = <<D as Draft>::Layout as Layout>::Value;

/// A key and a value that can become an item.
///
/// # Safety
///
/// The item must have the draft's layout, and the footprint and shape that `plan` gives. If it is
/// boxed, forgetting the draft must leave one holder's share of it.
pub unsafe trait Draft {
    type Layout: Layout;

    fn key(&self) -> &Key<Self>;

    /// What the item will take, and where.
    fn plan(&self, geometry: &Geometry) -> (Footprint, Shape);

    /// What to copy, unless the item is boxed.
    fn bytes(&self) -> Option<&BytesDraft<'_>> {
        None
    }

    /// The length of a value that is written in place of that of `bytes`, and what writes it.
    fn blank(&mut self) -> Option<(usize, &mut Fill<'_>)> {
        None
    }

    /// The flags of its header.
    fn header(&self) -> Header;

    /// The value, for a load that could not store it.
    fn to_value(&self) -> Option<Owned<Value<Self>>>;
}

/// A key and a value of bytes, within their limits.
#[derive(Clone, Copy)]
pub struct BytesDraft<'a> {
    pub(super) key: &'a [u8],
    pub(super) value: &'a [u8],
    pub(super) form: Form<'a>,
}

impl<'a> BytesDraft<'a> {
    #[inline(always)]
    pub(crate) fn new(key: &'a [u8], value: &'a [u8], extras: Option<&'a Extras<'a>>) -> Result<Self, Error> {
        check_lengths(key.len(), value.len()).map(|()| Self { key, value, form: Form(extras) })
    }
}

#[inline(always)]
fn check_lengths(key_len: usize, value_len: usize) -> Result<(), Error> {
    match (key_len, value_len) {
        (len, _) if len > MAX_KEY_LEN => Err(Error::KeyTooLong { len }),
        (_, len) if len > MAX_VALUE_LEN => Err(Error::ValueTooLong { len }),
        _ => Ok(()),
    }
}

// SAFETY: `Pending` writes these bytes, in the shape that is planned here.
unsafe impl Draft for BytesDraft<'_> {
    type Layout = Flat;

    #[inline(always)]
    fn key(&self) -> &[u8] {
        self.key
    }

    #[inline(always)]
    fn plan(&self, geometry: &Geometry) -> (Footprint, Shape) {
        let (footprint, class) =
            Footprint::of_bytes(self.form.header(), self.key.len() + self.value.len(), geometry);
        (footprint, class.map_or(Shape::Run, Shape::Chunk))
    }

    #[inline(always)]
    fn bytes(&self) -> Option<&BytesDraft<'_>> {
        Some(self)
    }

    #[inline(always)]
    fn header(&self) -> Header {
        self.form.header()
    }

    fn to_value(&self) -> Option<Owned> {
        (!self.header().is_absent()).then(|| Lent::copy(self.value))
    }
}

/// A key, and a value that is too large for a slab and is yet to be written.
pub(crate) struct BlankDraft<'a> {
    /// With an empty value.
    head: BytesDraft<'a>,
    len: usize,
    fill: &'a mut Fill<'a>,
}

impl<'a> BlankDraft<'a> {
    pub(crate) fn new(
        key: &'a [u8],
        len: usize,
        extras: Option<&'a Extras<'a>>,
        fill: &'a mut Fill<'a>,
    ) -> Result<Self, Error> {
        check_lengths(key.len(), len)?;
        Ok(Self { head: BytesDraft::new(key, &[], extras)?, len, fill })
    }
}

// SAFETY: `Pending` writes the head and a value of this length, in a run of the size planned here.
unsafe impl Draft for BlankDraft<'_> {
    type Layout = Flat;

    fn key(&self) -> &[u8] {
        self.head.key
    }

    fn plan(&self, geometry: &Geometry) -> (Footprint, Shape) {
        let (footprint, class) =
            Footprint::of_bytes(self.head.form.header(), self.head.key.len() + self.len, geometry);
        assert!(class.is_none(), "only a run is written in place");
        (footprint, Shape::Run)
    }

    fn bytes(&self) -> Option<&BytesDraft<'_>> {
        Some(&self.head)
    }

    fn blank(&mut self) -> Option<(usize, &mut Fill<'_>)> {
        Some((self.len, self.fill))
    }

    fn header(&self) -> Header {
        self.head.header()
    }

    fn to_value(&self) -> Option<Owned> {
        None
    }
}

/// A key and a value in their box.
pub struct ObjectDraft<K, V>(Counted, PhantomData<(K, V)>);

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> ObjectDraft<K, V> {
    /// There is a value unless the extras are an absence's. The caller holds no lock.
    #[inline(always)]
    pub(crate) fn new(
        index: &Index,
        key: K,
        value: Option<V>,
        extras: Option<&Extras<'_>>,
        heap_bytes: usize,
        hash: u64,
    ) -> Self {
        Self(Counted::object(&index.memory, key, value, Form(extras), hash, heap_bytes), PhantomData)
    }
}

// SAFETY: `new` made the item with `Counted::object::<K, V>`, and we have a share of it.
unsafe impl<K: Eq + Sync + 'static, V: Sync + 'static> Draft for ObjectDraft<K, V> {
    type Layout = Pair<K, V>;

    #[inline(always)]
    fn key(&self) -> &K {
        // SAFETY: `new` boxed these types.
        unsafe { Pair::<K, V>::key(self.0.item()) }
    }

    #[inline(always)]
    fn plan(&self, geometry: &Geometry) -> (Footprint, Shape) {
        (self.0.item().footprint(geometry), Shape::Boxed(self.0.item().address()))
    }

    #[inline(always)]
    fn header(&self) -> Header {
        self.0.item().header()
    }

    fn to_value(&self) -> Option<Owned<V>> {
        // SAFETY: `new` boxed these types.
        unsafe { Owned::of::<Pair<K, V>>(Kept::boxed(Counted::of(self.0.item()))) }
    }
}
