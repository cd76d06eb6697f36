//! What a tenant's entries are, and the keys and values that go with each kind.

use std::borrow::Borrow;
use std::hash::Hash;
use std::marker::PhantomData;

use equivalent::Equivalent;

use crate::raw::draft::ObjectDraft;
use crate::raw::probe::{BytesProbe, Flat, Layout, ObjectProbe, Pair, Probe};
use crate::writer::{Writer, Written};
use crate::{EntryRef, Error, Ref};

/// What storage `S` holds in its items.
pub(crate) type RawKey<S> = <<S as Storage>::Layout as Layout>::Key;
pub(crate) type RawValue<S> = <<S as Storage>::Layout as Layout>::Value;

/// How a tenant stores its entries: as [`Bytes`], as [`Boxed`] objects, or encoded by serde. It
/// cannot be implemented outside this crate.
pub trait Storage: Sized + 'static {
    /// A key, as the tenant's closures see it.
    type Key: ?Sized;
    /// A value, as the tenant's closures see it.
    type Value: ?Sized;
    /// A key that borrows nothing.
    type OwnedKey: Borrow<Self::Key> + Key<Self> + Send + Sync + 'static;
    /// What a read returns.
    type Read<'a>;
    /// What iteration returns.
    type Entry<'a>;

    #[doc(hidden)]
    type Layout: Layout;

    /// What tells its bytes from another storage's in every process, if it has bytes.
    #[doc(hidden)]
    fn schema() -> Result<Option<u64>, Error>;

    #[doc(hidden)]
    fn read(value: Ref<'_, RawValue<Self>>) -> Option<Self::Read<'_>>;

    #[doc(hidden)]
    fn entry(entry: EntryRef<'_, RawKey<Self>, RawValue<Self>>) -> Option<Self::Entry<'_>>;

    #[doc(hidden)]
    fn view<T>(
        key: &RawKey<Self>,
        value: &RawValue<Self>,
        f: impl FnOnce(&Self::Key, &Self::Value) -> T,
    ) -> Option<T>;

    #[doc(hidden)]
    fn write_absence<'a>(key: Self::OwnedKey, writer: Writer<'a, '_, Self>) -> Written<'a, Self>;
}

/// A type by which entries of storage `S` can be looked up: anything that is `AsRef<[u8]>` for
/// bytes, and any borrowed form of the key for objects.
pub trait Key<S: Storage> {
    #[doc(hidden)]
    fn probe(&self) -> impl Probe<Layout = S::Layout>;

    /// The key as other processes know it. Objects have no such form.
    #[doc(hidden)]
    fn to_bytes(&self) -> Option<Box<[u8]>>;
}

/// A [`Key`] from which an entry can be made. For objects, that takes `ToOwned`.
pub trait ToKey<S: Storage>: Key<S> {
    #[doc(hidden)]
    fn to_key(&self) -> S::OwnedKey;

    #[doc(hidden)]
    fn is_key(&self, key: &S::OwnedKey) -> bool;
}

/// A key and a value that storage `S` can store: any two `AsRef<[u8]>` for bytes, and a `K` and a
/// `V` for objects.
pub trait Storable<S: Storage> {
    #[doc(hidden)]
    fn write<'a>(self, writer: Writer<'a, '_, S>) -> Written<'a, S>;
}

/// Storage for keys and values that are bytes. They are copied into the cache's own memory, where
/// they are measured exactly and kept compact.
#[derive(Debug)]
pub enum Bytes {}

impl Storage for Bytes {
    type Key = [u8];
    type Value = [u8];
    type OwnedKey = Vec<u8>;
    type Read<'a> = Ref<'a>;
    type Entry<'a> = EntryRef<'a>;
    type Layout = Flat;

    fn schema() -> Result<Option<u64>, Error> {
        Ok(Some(0))
    }

    #[inline(always)]
    fn read(value: Ref<'_>) -> Option<Ref<'_>> {
        Some(value)
    }

    fn entry(entry: EntryRef<'_>) -> Option<EntryRef<'_>> {
        Some(entry)
    }

    fn view<T>(key: &[u8], value: &[u8], f: impl FnOnce(&[u8], &[u8]) -> T) -> Option<T> {
        Some(f(key, value))
    }

    fn write_absence<'a>(key: Vec<u8>, writer: Writer<'a, '_, Self>) -> Written<'a, Self> {
        writer.write_bytes(&key, &[], None)
    }
}

impl<Q: AsRef<[u8]> + ?Sized> Key<Bytes> for Q {
    #[inline(always)]
    fn probe(&self) -> impl Probe<Layout = Flat> {
        BytesProbe(self.as_ref())
    }

    fn to_bytes(&self) -> Option<Box<[u8]>> {
        Some(self.as_ref().into())
    }
}

impl<Q: AsRef<[u8]> + ?Sized> ToKey<Bytes> for Q {
    fn to_key(&self) -> Vec<u8> {
        self.as_ref().to_vec()
    }

    fn is_key(&self, key: &Vec<u8>) -> bool {
        self.as_ref() == key
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Storable<Bytes> for (K, V) {
    #[inline(always)]
    fn write<'a>(self, writer: Writer<'a, '_, Bytes>) -> Written<'a, Bytes> {
        let (key, value) = (self.0.as_ref(), self.1.as_ref());
        writer.write_bytes(key, value, Some((key, value)))
    }
}

/// Storage for ordinary Rust keys and values. Each entry is one box, which never moves, and is
/// dropped soon after it has left the cache and its last reader has let go.
///
/// A key's `Eq` is the only code of yours that runs under a lock. It may panic, but it must not
/// write to the cache or ask for its statistics, which would wait for ever.
pub struct Boxed<K, V>(PhantomData<Pair<K, V>>);

impl<K, V> std::fmt::Debug for Boxed<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Boxed")
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Boxed<K, V> {
    #[inline(never)]
    fn write<'a>(key: K, value: Option<V>, writer: Writer<'a, '_, Self>) -> Written<'a, Self> {
        let (hash, mut extras) =
            (writer.store.index.prepare(&ObjectProbe::<_, K, V>(&key, PhantomData)), None);
        match writer.describe(value.as_ref().map(|value| (&key, value)), &mut extras) {
            Ok(heap_bytes) => {
                let draft =
                    ObjectDraft::new(&writer.store.index, key, value, extras.as_ref(), heap_bytes, hash);
                writer.write(draft, hash)
            }
            Err(error) => writer.refuse(&ObjectProbe(&key, PhantomData), error),
        }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Storage for Boxed<K, V> {
    type Key = K;
    type Value = V;
    type OwnedKey = K;
    type Read<'a> = Ref<'a, V>;
    type Entry<'a> = EntryRef<'a, K, V>;
    type Layout = Pair<K, V>;

    fn schema() -> Result<Option<u64>, Error> {
        Ok(None)
    }

    #[inline(always)]
    fn read(value: Ref<'_, V>) -> Option<Ref<'_, V>> {
        Some(value)
    }

    fn entry(entry: EntryRef<'_, K, V>) -> Option<EntryRef<'_, K, V>> {
        Some(entry)
    }

    fn view<T>(key: &K, value: &V, f: impl FnOnce(&K, &V) -> T) -> Option<T> {
        Some(f(key, value))
    }

    fn write_absence<'a>(key: K, writer: Writer<'a, '_, Self>) -> Written<'a, Self> {
        Self::write(key, None, writer)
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

    fn to_bytes(&self) -> Option<Box<[u8]>> {
        None
    }
}

impl<Q, K, V> ToKey<Boxed<K, V>> for Q
where
    Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    fn to_key(&self) -> K {
        self.to_owned()
    }

    fn is_key(&self, key: &K) -> bool {
        self.equivalent(key)
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Storable<Boxed<K, V>> for (K, V) {
    #[inline(always)]
    fn write<'a>(self, writer: Writer<'a, '_, Boxed<K, V>>) -> Written<'a, Boxed<K, V>> {
        Boxed::write(self.0, Some(self.1), writer)
    }
}
