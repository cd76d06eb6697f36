//! Keys as the index needs them: a hash, and a comparison.

use std::hash::{BuildHasher, Hash, Hasher as _};
use std::marker::PhantomData;

use equivalent::Equivalent;

use super::guard::Lent;
use super::item::Item;

/// A cache's hash function.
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
/// Both functions must be sound for each item that a [`Draft`](super::draft::Draft) of this layout makes.
pub unsafe trait Layout: 'static {
    type Key: ?Sized + Sync + 'static;
    type Value: ?Sized + Lent + Sync + 'static;

    fn same_key(a: &Self::Key, b: &Self::Key) -> bool;

    /// # Safety
    ///
    /// The item must have this layout.
    unsafe fn key(item: Item<'_>) -> &Self::Key;

    /// # Safety
    ///
    /// The item must have this layout, and not be an absence.
    unsafe fn value(item: Item<'_>) -> &Self::Value;
}

/// Items that hold bytes.
pub enum Flat {}

// SAFETY: `BytesDraft` makes items that hold bytes.
unsafe impl Layout for Flat {
    type Key = [u8];
    type Value = [u8];

    fn same_key(a: &[u8], b: &[u8]) -> bool {
        a == b
    }

    #[inline(always)]
    unsafe fn key(item: Item<'_>) -> &[u8] {
        // SAFETY: the caller says that the item holds bytes.
        unsafe { item.key() }
    }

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
unsafe impl<K: Eq + Sync + 'static, V: Sync + 'static> Layout for Pair<K, V> {
    type Key = K;
    type Value = V;

    fn same_key(a: &K, b: &K) -> bool {
        a == b
    }

    #[inline(always)]
    unsafe fn key(item: Item<'_>) -> &K {
        // SAFETY: the caller says that the item holds these types.
        unsafe { item.fields::<K, V>().0.as_ref() }
    }

    #[inline(always)]
    unsafe fn value(item: Item<'_>) -> &V {
        // SAFETY: the caller says that the item holds these types, and has a value.
        unsafe { item.fields::<K, V>().1.as_ref() }
    }
}

/// A key to look for among items of one layout.
pub trait Probe {
    type Layout: Layout;

    fn hash(&self, hasher: &Hasher) -> u64;

    fn is(&self, key: &<Self::Layout as Layout>::Key) -> bool;
}

/// A key of bytes.
pub struct BytesProbe<B>(pub(crate) B);

impl<B: AsRef<[u8]>> Probe for BytesProbe<B> {
    type Layout = Flat;

    #[inline(always)]
    fn hash(&self, hasher: &Hasher) -> u64 {
        hasher.bytes(self.0.as_ref())
    }

    /// Compares keys of the usual lengths without a call, in words that may overlap. Wider loads
    /// would stall on a key that the caller has just written in pieces.
    #[inline(always)]
    fn is(&self, key: &[u8]) -> bool {
        #[inline(always)]
        fn differences<const N: usize>(a: &[u8], b: &[u8], offsets: [usize; N]) -> u64 {
            let mut differences = 0;
            for at in offsets {
                if let (Some(&a), Some(&b)) = (a[at..].first_chunk(), b[at..].first_chunk()) {
                    differences |= u64::from_ne_bytes(a) ^ u64::from_ne_bytes(b);
                }
            }
            differences
        }
        let (own, len) = (self.0.as_ref(), self.0.as_ref().len());
        key.len() == len
            && match len {
                17..=32 => differences(key, own, [0, 8, len - 16, len - 8]) == 0,
                8..=16 => differences(key, own, [0, len - 8]) == 0,
                _ => key == own,
            }
    }
}

/// A borrowed form of an object's key.
pub struct ObjectProbe<'a, Q: ?Sized, K, V>(pub(crate) &'a Q, pub(crate) PhantomData<Pair<K, V>>);

impl<Q: Hash + Equivalent<K> + ?Sized, K: Eq + Sync + 'static, V: Sync + 'static> Probe
    for ObjectProbe<'_, Q, K, V>
{
    type Layout = Pair<K, V>;

    #[inline(always)]
    fn hash(&self, hasher: &Hasher) -> u64 {
        hasher.0.hash_one(self.0)
    }

    #[inline(always)]
    fn is(&self, key: &K) -> bool {
        self.0.equivalent(key)
    }
}
