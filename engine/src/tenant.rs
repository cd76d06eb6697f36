//! The handle through which entries are read and written.

use std::any::type_name;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use crate::raw::draft::Draft;
use crate::raw::index::Typed;
use crate::raw::probe::Probe;
use crate::runtime::{self, Owner};
use crate::storage::Writer;
use crate::store::Store;
use crate::{Boxed, Bytes, Entry, Error, Key, Storage, TenantStats};

/// One set of keys in a [`Cache`](crate::Cache), which holds [`Bytes`] unless `S` says otherwise.
///
/// It is a cheap handle: clones refer to the same entries, and each keeps the cache alive.
///
/// ```
/// let users = floodwall::Cache::new(64 << 20)?.tenant("users")?;
///
/// users.insert("alice", "admin")?;
/// assert_eq!(*users.get("alice").unwrap(), *b"admin");
/// assert!(users.remove("alice"));
/// # Ok::<(), floodwall::Error>(())
/// ```
pub struct Tenant<S: Storage = Bytes> {
    store: Typed<S::Layout>,
    owner: Arc<Owner>,
}

/// A tenant of ordinary Rust keys and values. Neither has to be `Clone`.
pub type Objects<K, V> = Tenant<Boxed<K, V>>;

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Objects<K, V> {
    /// A cache of its own, bounded by its number of entries alone. It is cheap to make and to drop.
    ///
    /// ```
    /// use floodwall::Objects;
    ///
    /// let names = Objects::with_max_entries(10_000);
    /// names.insert(7, "Alice")?;
    /// assert_eq!(*names.get(&7).unwrap(), "Alice");
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    pub fn with_max_entries(entries: usize) -> Self {
        let (store, owner) = runtime::standalone::<Boxed<K, V>>(entries);
        Self::open(store, owner).expect("the store was made for this storage")
    }
}

impl<S: Storage> Tenant<S> {
    pub(crate) fn open(store: Arc<Store>, owner: Arc<Owner>) -> Result<Self, Error> {
        let wrong = |store: Arc<Store>| Error::WrongStorage { holds: store.storage, asked: type_name::<S>() };
        Ok(Self { store: Typed::new(store).map_err(wrong)?, owner })
    }

    /// The value of `key`. It takes no lock and copies nothing.
    #[inline(always)]
    pub fn get<Q: Key<S> + ?Sized>(&self, key: &Q) -> Option<S::Read<'_>> {
        let probe = key.probe();
        let found = self.store.find(&probe, probe.hash(&self.store.index.hasher));
        self.store.count_read(found.is_some());
        S::read(found?)
    }

    /// Stores a value, and evicts other entries if that makes room for it.
    ///
    /// # Errors
    ///
    /// If the entry is too large, or readers pin so much that it cannot fit. The key is then absent.
    #[inline]
    pub fn insert<K, V>(&self, key: K, value: V) -> Result<(), Error>
    where
        (K, V): Entry<S>,
    {
        (key, value).write(Insert(&self.store, PhantomData))
    }

    /// Removes `key`, and returns whether it was there.
    #[inline]
    pub fn remove<Q: Key<S> + ?Sized>(&self, key: &Q) -> bool {
        self.store.remove(&key.probe())
    }

    /// Removes every entry. It returns at once, and their memory is freed in the background.
    pub fn clear(&self) {
        self.store.clear();
    }

    /// The tenant's name. That of [`Objects::with_max_entries`] is empty.
    pub fn name(&self) -> &str {
        &self.store.name
    }

    /// The tenant's statistics.
    pub fn stats(&self) -> TenantStats {
        self.store.stats().0
    }

    /// A handle that does not keep the cache alive, for a cached value to hold.
    pub fn downgrade(&self) -> WeakTenant<S> {
        WeakTenant {
            store: Arc::clone(&self.store),
            owner: Arc::downgrade(&self.owner),
            storage: PhantomData,
        }
    }
}

struct Insert<'a, L>(&'a Store, PhantomData<L>);

impl<L> Writer<L> for Insert<'_, L> {
    #[inline(always)]
    fn store(&self) -> &Store {
        self.0
    }

    #[inline(always)]
    fn write(self, draft: impl Draft<Layout = L>) -> Result<(), Error> {
        self.0.insert(draft)
    }

    fn refuse(self, key: impl Probe<Layout = L>) {
        self.0.remove(&key);
    }
}

impl<S: Storage> Clone for Tenant<S> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), owner: Arc::clone(&self.owner) }
    }
}

impl<S: Storage> Drop for Tenant<S> {
    fn drop(&mut self) {
        self.store.offer_to_forget();
    }
}

impl<S: Storage> fmt::Debug for Tenant<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenant").field("name", &self.name()).field("storage", &self.store.storage).finish()
    }
}

/// A handle to a [`Tenant`] that does not keep its cache alive.
///
/// A cached value that held a `Tenant` would keep its own cache from ever being dropped.
pub struct WeakTenant<S = Bytes> {
    /// A store is emptied when its owner goes, so holding it keeps no entry alive.
    store: Arc<Store>,
    owner: Weak<Owner>,
    storage: PhantomData<fn() -> S>,
}

impl<S: Storage> WeakTenant<S> {
    /// The tenant, unless it has been removed or its cache dropped.
    pub fn upgrade(&self) -> Option<Tenant<S>> {
        let owner = self.owner.upgrade().filter(|_| !self.store.is_closed())?;
        Tenant::open(Arc::clone(&self.store), owner).ok()
    }
}

impl<S> Clone for WeakTenant<S> {
    fn clone(&self) -> Self {
        Self { store: Arc::clone(&self.store), owner: self.owner.clone(), storage: PhantomData }
    }
}

impl<S> fmt::Debug for WeakTenant<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakTenant").field("name", &self.store.name).finish_non_exhaustive()
    }
}
