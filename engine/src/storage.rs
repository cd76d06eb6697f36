//! What a tenant's entries are, and the keys and values that go with each kind.

use std::hash::Hash;
use std::marker::PhantomData;

use equivalent::Equivalent;

use crate::raw::draft::{BytesDraft, Draft, ObjectDraft};
use crate::raw::probe::{BytesProbe, Flat, Layout, ObjectProbe, Pair, Probe};
use crate::store::Store;
use crate::{Error, Ref};

/// How a tenant stores its entries: as [`Bytes`] or [`Boxed`] objects. It cannot be implemented
/// outside this crate.
pub trait Storage: Sized + 'static {
    /// What a read returns.
    type Read<'a>;

    #[doc(hidden)]
    type Layout: Layout;

    #[doc(hidden)]
    fn read(value: Ref<'_, <Self::Layout as Layout>::Value>) -> Option<Self::Read<'_>>;
}

/// A type by which entries of storage `S` can be looked up: anything that is `AsRef<[u8]>` for
/// bytes, and any borrowed form of the key for objects.
pub trait Key<S: Storage> {
    #[doc(hidden)]
    fn probe(&self) -> impl Probe<Layout = S::Layout>;
}

/// A key and a value that storage `S` can store: any two `AsRef<[u8]>` for bytes, and a `K` and a
/// `V` for objects.
pub trait Entry<S: Storage>: Sized {
    #[doc(hidden)]
    fn write(self, writer: impl Writer<S::Layout>) -> Result<(), Error>;
}

/// What is done with an entry once it is a draft.
pub trait Writer<L> {
    fn store(&self) -> &Store;
    fn write(self, draft: impl Draft<Layout = L>) -> Result<(), Error>;
    /// The entry cannot be stored at all.
    fn refuse(self, key: impl Probe<Layout = L>);
}

/// Storage for keys and values that are bytes. They are copied into the cache's own memory, where
/// they are measured exactly and kept compact.
#[derive(Debug)]
pub enum Bytes {}

impl Storage for Bytes {
    type Read<'a> = Ref<'a>;
    type Layout = Flat;

    #[inline(always)]
    fn read(value: Ref<'_>) -> Option<Ref<'_>> {
        Some(value)
    }
}

impl<Q: AsRef<[u8]> + ?Sized> Key<Bytes> for Q {
    #[inline(always)]
    fn probe(&self) -> impl Probe<Layout = Flat> {
        BytesProbe(self.as_ref())
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Entry<Bytes> for (K, V) {
    #[inline(always)]
    fn write(self, writer: impl Writer<Flat>) -> Result<(), Error> {
        let key = self.0.as_ref();
        match BytesDraft::new(key, self.1.as_ref()) {
            Ok(draft) => writer.write(draft),
            Err(error) => {
                writer.refuse(BytesProbe(key));
                Err(error)
            }
        }
    }
}

/// Storage for ordinary Rust keys and values. Each entry is one box, which never moves, and is
/// dropped soon after it has left the cache and its last reader has let go.
#[derive(Debug)]
pub struct Boxed<K, V>(PhantomData<Pair<K, V>>);

/// The heap bytes that an entry owns.
pub(crate) type Weigher<K, V> = Box<dyn Fn(&K, &V) -> usize + Send + Sync>;

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Storage for Boxed<K, V> {
    type Read<'a> = Ref<'a, V>;
    type Layout = Pair<K, V>;

    #[inline(always)]
    fn read(value: Ref<'_, V>) -> Option<Ref<'_, V>> {
        Some(value)
    }
}

impl<Q, K, V> Key<Boxed<K, V>> for Q
where
    Q: Hash + Equivalent<K> + ?Sized,
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    #[inline(always)]
    fn probe(&self) -> impl Probe<Layout = Pair<K, V>> {
        ObjectProbe(self, PhantomData)
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Entry<Boxed<K, V>> for (K, V) {
    #[inline(always)]
    fn write(self, writer: impl Writer<Pair<K, V>>) -> Result<(), Error> {
        let ((key, value), store) = (self, writer.store());
        let heap_bytes = store.with_weigher(|weigh: &Weigher<K, V>| weigh(&key, &value));
        let draft = ObjectDraft::new(key, value, heap_bytes.unwrap_or(0), &store.index.hasher);
        writer.write(draft)
    }
}
