//! Keys as the index needs them: a hash, and a comparison.

use std::hash::{BuildHasher, Hash, Hasher as _, RandomState};
use std::marker::PhantomData;
use std::sync::LazyLock;

use equivalent::Equivalent;
use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;

use super::guard::Lent;
use super::item::Item;

/// A cache's hash function: foldhash, with a shorter path for byte keys of the usual lengths.
#[derive(Clone)]
pub struct Hasher {
    general: SeedableRandomState,
    secrets: [u64; 4],
}

impl Hasher {
    /// The seed is random unless it is given.
    pub(crate) fn new(seed: Option<u64>) -> Self {
        // foldhash's own random seeds come from addresses and the time, and not from the operating system.
        fn random() -> u64 {
            RandomState::new().hash_one(())
        }
        static SHARED: LazyLock<SharedSeed> = LazyLock::new(|| SharedSeed::from_u64(random()));
        let general = match seed {
            Some(seed) => SeedableRandomState::with_seed(seed, SharedSeed::global_fixed()),
            None => SeedableRandomState::with_seed(random(), &SHARED),
        };
        Self { secrets: [0, 1, 2, 3].map(|nth: u64| general.hash_one(nth)), general }
    }

    /// `hash_one` is not inlined as surely.
    #[inline(always)]
    #[expect(clippy::manual_hash_one)]
    pub(crate) fn object(&self, key: &(impl Hash + ?Sized)) -> u64 {
        let mut hasher = self.general.build_hasher();
        key.hash(&mut hasher);
        hasher.finish()
    }

    /// Like foldhash, this multiplies words that secrets have masked, and folds the halves of each
    /// product together. But its first two products do not wait for each other.
    #[inline(always)]
    pub(crate) fn bytes(&self, key: &[u8]) -> u64 {
        let fold = |a: u64, b: u64| {
            let product = u128::from(a) * u128::from(b);
            product as u64 ^ (product >> 64) as u64
        };
        let (len, [a, b, c, d]) = (key.len(), self.secrets);
        match len {
            17..=32 => {
                let last = fold(word(key, len - 16) ^ c, word(key, len - 8) ^ d);
                fold(fold(word(key, 0) ^ a, word(key, 8) ^ b) ^ c, last ^ a ^ len as u64)
            }
            8..=16 => fold(fold(word(key, 0) ^ a, word(key, len - 8) ^ b) ^ c, d ^ len as u64),
            _ => {
                let mut hasher = self.general.build_hasher();
                hasher.write(key);
                hasher.finish()
            }
        }
    }

    #[inline(always)]
    pub(crate) fn item(&self, item: Item<'_>) -> u64 {
        item.hash(self)
    }
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().expect("the word lies within the key"))
}

/// What the items of one index hold.
///
/// # Safety
///
/// Both functions must be sound for each item that a [`Draft`](super::draft::Draft) of this layout makes.
pub unsafe trait Layout: 'static {
    type Key: ?Sized + Sync + 'static;
    type Value: ?Sized + Lent + Sync + 'static;

    /// If every item is in a box, with its hash: about how many bytes that has from the header on.
    const BOX_BYTES: Option<usize>;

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

    const BOX_BYTES: Option<usize> = None;

    /// Compares keys of the usual lengths without a call, in words that may overlap. Wider loads
    /// would stall on a key that the caller has just written in pieces.
    #[inline(always)]
    fn same_key(a: &[u8], b: &[u8]) -> bool {
        let (len, same) = (a.len(), |at| word(a, at) == word(b, at));
        b.len() == len
            && match len {
                17..=32 => same(0) && same(8) && same(len - 16) && same(len - 8),
                8..=16 => same(0) && same(len - 8),
                _ => a == b,
            }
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

    const BOX_BYTES: Option<usize> = Some(size_of::<(u64, K, V)>());

    #[inline(always)]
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

    #[inline(always)]
    fn is(&self, key: &[u8]) -> bool {
        Flat::same_key(self.0.as_ref(), key)
    }
}

/// A key in the form that items have, whose hash is known.
pub(crate) struct Known<'a, L: Layout>(pub(crate) &'a L::Key, pub(crate) u64);

impl<L: Layout> Probe for Known<'_, L> {
    type Layout = L;

    #[inline(always)]
    fn hash(&self, _: &Hasher) -> u64 {
        self.1
    }

    #[inline(always)]
    fn is(&self, key: &L::Key) -> bool {
        L::same_key(self.0, key)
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
        hasher.object(self.0)
    }

    #[inline(always)]
    fn is(&self, key: &K) -> bool {
        self.0.equivalent(key)
    }
}
