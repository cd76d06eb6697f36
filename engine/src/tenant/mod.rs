//! The handle through which entries are read and written.

mod in_place;
mod iter;
mod update;

use std::any::{TypeId, type_name};
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::time::Duration;

use floodwall_policies::expiry::NEVER;
pub use iter::Iter;
pub use update::Update;

use crate::raw::guard::Found;
use crate::raw::probe::Probe;
use crate::raw::typed::Typed;
use crate::remote::Change;
use crate::runtime::{self, Handle, Owner};
use crate::store::{Condition, tag_hash};
use crate::writer::Writer;
use crate::{Boxed, Bytes, EntryOptions, Error, Key, Storable, Storage, TenantStats, events};

/// How many keys `get_many` fetches the memory for at once.
const BATCH: usize = 32;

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
    pub(crate) store: Typed<S::Layout>,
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
    pub(crate) fn open(store: Handle, owner: Arc<Owner>) -> Result<Self, Error> {
        let holds = match store.storage.get() {
            Some(storage) if storage.id != TypeId::of::<S>() => Err((storage.name)()),
            None if S::schema()? != store.schema() => Err("the entries of a snapshot with other types"),
            _ => Ok(()),
        };
        holds.map_err(|holds| Error::WrongStorage { holds, asked: type_name::<S>() })?;
        Ok(Self { store: Typed::new(store).expect("a storage or a schema has one layout"), owner })
    }

    /// The value of `key`, unless it has expired. It takes no lock and copies nothing.
    #[inline(always)]
    pub fn get<Q: Key<S> + ?Sized>(&self, key: &Q) -> Option<S::Read<'_>> {
        let probe = key.probe();
        self.get_hashed(&probe, probe.hash(&self.store.index.hasher))
    }

    #[inline(always)]
    fn get_hashed(&self, probe: &impl Probe<Layout = S::Layout>, hash: u64) -> Option<S::Read<'_>> {
        match self.store.find::<true>(probe, hash) {
            Some(found) if self.store.may_serve(&found, true) => {
                self.store.count_read(true);
                S::read(found.into_ref(false)?)
            }
            _ => {
                self.store.count_read(false);
                None
            }
        }
    }

    /// The value of each of `keys`, in order. It fetches their memory a batch at a time, which is
    /// faster than separate [`get`](Self::get)s when the cache is larger than the processor's.
    pub fn get_many<'a, 'k, Q, I>(
        &'a self,
        keys: I,
    ) -> impl Iterator<Item = Option<S::Read<'a>>> + use<'a, 'k, Q, I, S>
    where
        Q: Key<S> + ?Sized + 'k,
        I: IntoIterator<Item = &'k Q>,
    {
        let (index, mut keys) = (&self.store.index, keys.into_iter().fuse());
        let (mut batch, mut next) = ([None; BATCH], BATCH);
        std::iter::from_fn(move || {
            if next == BATCH {
                for place in &mut batch {
                    *place = keys.next().map(|key| (key, key.probe().hash(&index.hasher)));
                    place.inspect(|&(_, hash)| index.prefetch_bucket(hash));
                }
                batch.iter().flatten().for_each(|&(_, hash)| index.prefetch_item::<S::Layout>(hash));
                next = 0;
            }
            let (key, hash) = batch[next]?;
            next += 1;
            Some(self.get_hashed(&key.probe(), hash))
        })
    }

    /// Like [`get`](Self::get), with no effect on eviction, idle timeouts or statistics.
    pub fn peek<Q: Key<S> + ?Sized>(&self, key: &Q) -> Option<S::Read<'_>> {
        S::read(self.find_quietly(key)?.into_ref(false)?)
    }

    /// Whether [`peek`](Self::peek) would find `key`.
    pub fn contains<Q: Key<S> + ?Sized>(&self, key: &Q) -> bool {
        self.find_quietly(key).is_some()
    }

    /// How long until `key` expires, unless it is read or written first. It is `Duration::MAX` for
    /// an entry that never does, and `None` if there is no entry.
    pub fn time_left<Q: Key<S> + ?Sized>(&self, key: &Q) -> Option<Duration> {
        let until =
            self.find_quietly(key)?.item().extras().0.map_or(NEVER, |lifetime| lifetime.fresh_until());
        Some(if until == NEVER {
            Duration::MAX
        } else {
            Duration::from_millis(until.saturating_sub(self.store.core.clock.now()))
        })
    }

    fn find_quietly<Q: Key<S> + ?Sized>(&self, key: &Q) -> Option<Found<'_, S::Layout>> {
        let probe = key.probe();
        let found = self.store.find::<false>(&probe, probe.hash(&self.store.index.hasher));
        found.filter(|found| self.store.may_serve(found, false))
    }

    /// Stores a value, and evicts other entries if that makes room for it.
    ///
    /// # Errors
    ///
    /// If the entry is too large, or readers pin so much that it cannot fit. The key is then absent.
    #[inline]
    pub fn insert<K, V>(&self, key: K, value: V) -> Result<(), Error>
    where
        (K, V): Storable<S>,
    {
        (key, value).write(Writer::new(&self.store, Condition::Always, None)).check()
    }

    /// Like [`insert`](Self::insert), with a TTL in place of the tenant's. It is exact.
    pub fn insert_with_ttl<K, V>(&self, key: K, value: V, ttl: Duration) -> Result<(), Error>
    where
        (K, V): Storable<S>,
    {
        self.insert_with(key, value, &EntryOptions::new().ttl(ttl))
    }

    /// Like [`insert`](Self::insert), with a TTL, a deadline or tags.
    pub fn insert_with<K, V>(&self, key: K, value: V, options: &EntryOptions) -> Result<(), Error>
    where
        (K, V): Storable<S>,
    {
        (key, value).write(Writer::new(&self.store, Condition::Always, Some(options))).check()
    }

    /// Removes `key`, and returns whether it had a fresh value. A stale value or a remembered
    /// absence goes too, and a load of the key that is under way is not stored.
    #[inline]
    pub fn remove<Q: Key<S> + ?Sized>(&self, key: &Q) -> bool {
        let _shared = self.store.share(|| key.to_bytes().map(Change::Remove));
        self.store.remove(&key.probe(), Condition::Always) == Some(true)
    }

    /// Removes every entry that has [`tag`](EntryOptions::tag), in a time that does not depend on
    /// how many do. Their memory is freed in the background. No load that is under way is stored.
    ///
    /// ```
    /// use floodwall::{Cache, EntryOptions};
    ///
    /// let pages = Cache::new(64 << 20)?.tenant("pages")?;
    /// pages.insert_with("/cart", "<html>", &EntryOptions::new().tag("user:7").tag("prices"))?;
    /// pages.invalidate_tag("prices");
    /// assert!(pages.get("/cart").is_none());
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    pub fn invalidate_tag(&self, tag: impl AsRef<[u8]>) {
        let tag = tag_hash(tag.as_ref());
        let _shared = self.store.share(|| Some(Change::Tag(tag)));
        self.store.invalidate_tag(tag);
    }

    /// Removes every entry. It returns at once, and their memory is freed in the background.
    pub fn clear(&self) {
        let _shared = self.store.share(|| Some(Change::Clear));
        self.store.clear();
        events::tenant_cleared(&self.store);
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
            store: Handle::new(Arc::clone(&self.store)),
            owner: Arc::downgrade(&self.owner),
            storage: PhantomData,
        }
    }
}

impl<S: Storage> Clone for Tenant<S> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), owner: Arc::clone(&self.owner) }
    }
}

impl<S: Storage> fmt::Debug for Tenant<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenant").field("name", &self.name()).field("storage", &type_name::<S>()).finish()
    }
}

/// A handle to a [`Tenant`] that does not keep its cache alive.
///
/// A cached value that held a `Tenant` would keep its own cache from ever being dropped.
pub struct WeakTenant<S = Bytes> {
    /// A store is emptied when its owner goes, so holding it keeps no entry alive.
    store: Handle,
    owner: Weak<Owner>,
    storage: PhantomData<fn() -> S>,
}

impl<S: Storage> WeakTenant<S> {
    /// The tenant, unless it has been removed or its cache dropped.
    pub fn upgrade(&self) -> Option<Tenant<S>> {
        let owner = self.owner.upgrade().filter(|_| !self.store.is_closed())?;
        Tenant::open(self.store.clone(), owner).ok()
    }
}

impl<S> Clone for WeakTenant<S> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), owner: self.owner.clone(), storage: PhantomData }
    }
}

impl<S> fmt::Debug for WeakTenant<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakTenant").field("name", &self.store.name).finish_non_exhaustive()
    }
}
