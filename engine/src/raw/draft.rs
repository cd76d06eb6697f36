//! Entries on their way in.

use std::hash::Hash;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use floodwall_allocator::{Class, Geometry};

use super::item::{self, Counted, Footprint, Header, Home, Item, MAX_KEY_LEN, MAX_VALUE_LEN};
use super::lane::{Lane, assert_addressable};
use super::memory::{Memory, Shortfall};
use super::probe::{BytesProbe, Flat, Hasher, Pair, Probe};
use crate::Error;

/// The memory that a draft asks for.
#[derive(Clone, Copy)]
pub enum Shape {
    Chunk(Class),
    Run,
    /// It is already in a box, at this address.
    Boxed(usize),
}

/// A key and a value that can become an item.
///
/// # Safety
///
/// The item must have the probe's layout, and the footprint and home that `plan` gives. If it is
/// boxed, forgetting the draft must leave one holder's share of it.
pub unsafe trait Draft: Probe {
    /// What the item will take, and where.
    fn plan(&self, geometry: &Geometry) -> (Footprint, Shape);

    /// The key and the value to copy, unless the item is boxed.
    fn bytes(&self) -> (&[u8], &[u8]) {
        (&[], &[])
    }
}

/// A key and a value of bytes, within their limits.
pub struct BytesDraft<'a> {
    key: &'a [u8],
    value: &'a [u8],
}

impl<'a> BytesDraft<'a> {
    #[inline]
    pub(crate) fn new(key: &'a [u8], value: &'a [u8]) -> Result<Self, Error> {
        match (key.len(), value.len()) {
            (len, _) if len > MAX_KEY_LEN => Err(Error::KeyTooLong { len }),
            (_, len) if len > MAX_VALUE_LEN => Err(Error::ValueTooLong { len }),
            _ => Ok(Self { key, value }),
        }
    }
}

impl Probe for BytesDraft<'_> {
    type Layout = Flat;

    #[inline(always)]
    fn hash(&self, hasher: &Hasher) -> u64 {
        hasher.bytes(self.key)
    }

    #[inline(always)]
    unsafe fn matches(&self, item: Item<'_>, hash: u64) -> bool {
        // SAFETY: both probes have the same layout.
        unsafe { BytesProbe(self.key).matches(item, hash) }
    }
}

// SAFETY: `Pending` writes these slices with `write_bytes`, in the home that is planned here.
unsafe impl Draft for BytesDraft<'_> {
    #[inline(always)]
    fn plan(&self, geometry: &Geometry) -> (Footprint, Shape) {
        let (footprint, class) = Footprint::of_bytes(self.key.len() + self.value.len(), geometry);
        (footprint, class.map_or(Shape::Run, Shape::Chunk))
    }

    #[inline(always)]
    fn bytes(&self) -> (&[u8], &[u8]) {
        (self.key, self.value)
    }
}

/// A key and a value in their box.
pub struct ObjectDraft<K, V>(Counted, PhantomData<(K, V)>);

impl<K: Hash + Send + Sync + 'static, V: Send + Sync + 'static> ObjectDraft<K, V> {
    #[inline]
    pub(crate) fn new(key: K, value: V, heap_bytes: usize, hasher: &Hasher) -> Self {
        let hash = hasher.0.hash_one(&key);
        Self(Counted::object((key, value), hash, heap_bytes), PhantomData)
    }
}

impl<K: Eq + 'static, V: 'static> Probe for ObjectDraft<K, V> {
    type Layout = Pair<K, V>;

    #[inline(always)]
    fn hash(&self, hasher: &Hasher) -> u64 {
        hasher.item(self.0.item())
    }

    #[inline(always)]
    unsafe fn matches(&self, item: Item<'_>, hash: u64) -> bool {
        // SAFETY: the caller says that `item` holds these types, and `new` boxed them in ours.
        item.stored_hash() == Some(hash)
            && unsafe { item.object::<K, V>().0 == self.0.item().object::<K, V>().0 }
    }
}

// SAFETY: `new` made the item with `Counted::object::<K, V>`, and we have its only share.
unsafe impl<K: Eq + 'static, V: 'static> Draft for ObjectDraft<K, V> {
    #[inline(always)]
    fn plan(&self, geometry: &Geometry) -> (Footprint, Shape) {
        (self.0.item().footprint(geometry), Shape::Boxed(self.0.item().address()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Drafted,
    Placed(usize),
    Published,
}

/// A draft from before it has memory until it is published. If it never is, dropping this frees
/// what it had; the dropper must hold no lock.
pub(crate) struct Pending<'m, D: Draft> {
    memory: &'m Memory,
    draft: ManuallyDrop<D>,
    stage: Stage,
    shape: Shape,
    owner: usize,
    pub(crate) hash: u64,
    pub(crate) footprint: Footprint,
}

impl<'m, D: Draft> Pending<'m, D> {
    /// `owner` is the id of the tenant, whose hash of the key is `hash`.
    #[inline(always)]
    pub(crate) fn new(memory: &'m Memory, draft: D, hash: u64, owner: usize) -> Self {
        let (footprint, shape) = draft.plan(memory.items.geometry());
        debug_assert!(owner <= Header::MAX_OWNER || matches!(shape, Shape::Boxed(_)));
        Self { memory, draft: ManuallyDrop::new(draft), stage: Stage::Drafted, shape, owner, hash, footprint }
    }

    #[inline(always)]
    pub(crate) fn probe(&self) -> &D {
        assert!(self.stage != Stage::Published);
        &self.draft
    }

    /// Takes a lane, and gives the item memory unless it has some. What `saved` holds was charged
    /// to the budget earlier.
    #[inline(always)]
    pub(crate) fn place(&mut self, saved: &mut usize) -> Result<Lane<'m>, Shortfall> {
        if let (Stage::Drafted, Shape::Run) = (self.stage, self.shape) {
            self.place_in_run(saved)?; // A long copy must not hold up others who want the lane.
        }
        let mut lane = self.memory.lane();
        match (self.stage, self.shape) {
            (Stage::Drafted, Shape::Chunk(class)) => {
                let chunk = lane.allocate(class)?;
                // SAFETY: the chunk is ours, and of the class that was planned.
                unsafe { self.write(chunk, Home::Slab) };
            }
            (Stage::Drafted, Shape::Boxed(address)) => {
                assert_addressable(address);
                lane.charge(self.footprint.charge, saved)?;
                self.stage = Stage::Placed(address);
            }
            _ => {}
        }
        Ok(lane)
    }

    fn place_in_run(&mut self, saved: &mut usize) -> Result<(), Shortfall> {
        let bytes = self.footprint.charge;
        let run = self.memory.items.allocate_run(bytes, saved);
        let run = run.map_err(|error| Shortfall::from(error, bytes, Shortfall::Bytes(bytes)))?;
        // SAFETY: the run is ours, and of the size that was planned.
        unsafe { self.write(run, Home::Run) };
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`item::write_bytes`].
    #[inline(always)]
    unsafe fn write(&mut self, base: usize, home: Home) {
        let (key, value) = self.draft.bytes();
        // SAFETY: the caller's promise, and `BytesDraft` checked the lengths.
        self.stage = Stage::Placed(unsafe {
            item::write_bytes(assert_addressable(base), home, self.owner, self.hash, key, value)
        });
    }

    /// Gives back a chunk before a wait, since compaction could not move it meanwhile.
    #[cold]
    pub(crate) fn pause(&mut self, lane: &mut Lane<'_>) {
        if let Shape::Chunk(_) = self.shape {
            self.unplace(lane);
        }
    }

    fn unplace(&mut self, lane: &mut Lane<'_>) {
        if let Stage::Placed(address) = self.stage {
            self.stage = Stage::Drafted;
            // SAFETY: we placed the item, did not publish it, and have now forgotten it.
            unsafe { lane.discard(Item::at(address)) };
        }
    }

    /// Hands the placed item over to an index.
    #[inline(always)]
    pub(super) fn publish(&mut self) -> usize {
        let Stage::Placed(address) = self.stage else {
            unreachable!("an item is placed before it is published")
        };
        self.stage = Stage::Published;
        address
    }
}

impl<D: Draft> Drop for Pending<'_, D> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn abandon<D: Draft>(this: &mut Pending<'_, D>) {
            this.unplace(&mut this.memory.lane());
            // SAFETY: the draft still owns its box, if it has one, and is not used again.
            unsafe { ManuallyDrop::drop(&mut this.draft) };
        }
        if self.stage != Stage::Published {
            abandon(self);
        }
    }
}
