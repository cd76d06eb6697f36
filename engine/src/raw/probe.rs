//! Keys as the index needs them: a hash, and a comparison with an item.

use std::hash::{BuildHasher, Hash, Hasher as _};
use std::marker::PhantomData;

use equivalent::Equivalent;

use super::item::Item;

/// A tenant's hash function.
#[derive(Clone)]
pub struct Hasher(pub(crate) ahash::RandomState);

impl Hasher {
    #[inline(always)]
    pub(crate) fn bytes(&self, key: &[u8]) -> u64 {
        let mut hasher = self.0.build_hasher();
        match (key.first_chunk(), key.last_chunk()) {
            // The usual lengths, without the call that `write` makes for them.
            (Some(&first), Some(&last)) if key.len() <= 32 => {
                hasher.write_usize(key.len());
                hasher.write_u128(u128::from_le_bytes(first));
                hasher.write_u128(u128::from_le_bytes(last));
            }
            _ => hasher.write(key),
        }
        hasher.finish()
    }

    #[inline(always)]
    pub(crate) fn item(&self, item: Item<'_>) -> u64 {
        item.hash(self)
    }
}

/// What the items of one index hold.
///
/// # Safety
///
/// `value` must be sound for every item that a [`Draft`](super::draft::Draft) with this layout makes.
pub unsafe trait Layout: 'static {
    /// What a reader is lent.
    type Value: ?Sized + 'static;

    /// # Safety
    ///
    /// The item must have this layout.
    unsafe fn value(item: Item<'_>) -> &Self::Value;
}

/// Items that hold bytes.
pub enum Flat {}

// SAFETY: `BytesDraft` makes items that hold bytes.
unsafe impl Layout for Flat {
    type Value = [u8];

    #[inline(always)]
    unsafe fn value(item: Item<'_>) -> &[u8] {
        // SAFETY: the caller says that the item holds bytes.
        unsafe { item.value() }
    }
}

/// Items that hold a `K` and a `V`.
pub struct Pair<K, V>(Invariant<(K, V)>);

/// Marks a type that stands for `T`, and for no subtype of it, without owning one.
pub(crate) type Invariant<T> = PhantomData<fn(T) -> T>;

// SAFETY: `ObjectDraft<K, V>` makes its items with `Counted::object::<K, V>`.
unsafe impl<K: 'static, V: 'static> Layout for Pair<K, V> {
    type Value = V;

    #[inline(always)]
    unsafe fn value(item: Item<'_>) -> &V {
        // SAFETY: the caller says that the item holds these types.
        unsafe { &item.object::<K, V>().1 }
    }
}

/// A key to look for among items of one layout.
pub trait Probe {
    /// The layout of the items that it can be compared with.
    type Layout: Layout;

    /// The key's hash.
    fn hash(&self, hasher: &Hasher) -> u64;

    /// Whether `item` has this key, whose hash is `hash`.
    ///
    /// # Safety
    ///
    /// The item must have this probe's layout.
    unsafe fn matches(&self, item: Item<'_>, hash: u64) -> bool;
}

/// A key of bytes.
pub struct BytesProbe<B>(pub(crate) B);

impl<B: AsRef<[u8]>> Probe for BytesProbe<B> {
    type Layout = Flat;

    #[inline(always)]
    fn hash(&self, hasher: &Hasher) -> u64 {
        hasher.bytes(self.0.as_ref())
    }

    #[inline(always)]
    unsafe fn matches(&self, item: Item<'_>, _: u64) -> bool {
        // SAFETY: the caller says that the item holds bytes.
        same_bytes(unsafe { item.key() }, self.0.as_ref())
    }
}

/// Compares keys of the usual lengths without a call, in words that may overlap. Wider loads would
/// stall on a key that the caller has just written in pieces.
#[inline(always)]
fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    let (len, word) =
        (b.len(), |key: &[u8], at: usize| key[at..].first_chunk().map(|&word| u64::from_ne_bytes(word)));
    let same = |at| word(a, at) == word(b, at);
    a.len() == len
        && match len {
            17..=32 => same(0) && same(8) && same(len - 16) && same(len - 8),
            8..=16 => same(0) && same(len - 8),
            _ => a == b,
        }
}

/// A borrowed form of an object's key.
pub struct ObjectProbe<'a, Q: ?Sized, K, V>(pub(crate) &'a Q, pub(crate) PhantomData<Pair<K, V>>);

impl<Q: Hash + Equivalent<K> + ?Sized, K: 'static, V: 'static> Probe for ObjectProbe<'_, Q, K, V> {
    type Layout = Pair<K, V>;

    #[inline(always)]
    fn hash(&self, hasher: &Hasher) -> u64 {
        hasher.0.hash_one(self.0)
    }

    #[inline(always)]
    unsafe fn matches(&self, item: Item<'_>, _: u64) -> bool {
        // SAFETY: the caller says that the item holds these types.
        self.0.equivalent(unsafe { &item.object::<K, V>().0 })
    }
}
