//! Writes that depend on what is there.

use crate::raw::guard::Found;
use crate::raw::probe::{Layout, Probe};
use crate::remote::Change;
use crate::store::Condition;
use crate::writer::Writer;
use crate::{Error, Key, Storable, Storage, Tenant, ToKey};

/// What [`Tenant::update`] is to do with a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update<V> {
    /// Store this value, as `insert` would.
    Put(V),
    /// Leave it as it is.
    Keep,
    /// Remove it.
    Remove,
}

impl<V> std::fmt::Debug for Update<V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Put(_) => f.debug_tuple("Put").finish_non_exhaustive(),
            Self::Keep => f.write_str("Keep"),
            Self::Remove => f.write_str("Remove"),
        }
    }
}

/// That the key still has this fresh item, or still has none. While the caller protects the item,
/// its address can be no other's.
fn still<L: Layout>(current: Option<&Found<'_, L>>) -> Condition<'static> {
    current
        .map_or(Condition::Vacant, |found| Condition::Holds { address: found.item().address(), fresh: true })
}

/// # Conditional writes
impl<S: Storage> Tenant<S> {
    /// Stores a value unless the key has a fresh one, and returns whether it did.
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert).
    pub fn insert_if_absent<K, V>(&self, key: K, value: V) -> Result<bool, Error>
    where
        (K, V): Storable<S>,
    {
        (key, value).write(Writer::new(&self.store, Condition::Vacant, None)).result()
    }

    /// Like [`remove`](Self::remove), and returns the value. Of callers in one process that race,
    /// one gets it.
    ///
    /// ```
    /// let codes = floodwall::Cache::new(64 << 20)?.tenant("codes")?;
    /// codes.insert("alice", "4711")?;
    /// assert_eq!(*codes.take("alice").unwrap(), *b"4711");
    /// assert!(codes.take("alice").is_none());
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    pub fn take<Q: Key<S> + ?Sized>(&self, key: &Q) -> Option<S::Read<'_>> {
        let _shared = self.store.share(|| key.to_bytes().map(Change::Remove));
        loop {
            let current = self.find_quietly(key);
            if self.store.remove(&key.probe(), still(current.as_ref())).is_some() {
                return S::read(current?.into_ref(false)?);
            }
        }
    }

    /// Changes a key's value atomically. `decide` sees the current one, outside any lock, and is
    /// called again if another write comes between that and the change.
    ///
    /// ```
    /// use floodwall::{Objects, Update};
    ///
    /// let visits = Objects::<String, u64>::with_max_entries(1000);
    /// for _ in 0..3 {
    ///     visits.update("home", |count| Update::Put(count.unwrap_or(&0) + 1))?;
    /// }
    /// assert_eq!(*visits.get("home").unwrap(), 3);
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert).
    pub fn update<Q, V>(
        &self,
        key: &Q,
        mut decide: impl FnMut(Option<&S::Value>) -> Update<V>,
    ) -> Result<(), Error>
    where
        Q: ToKey<S> + ?Sized,
        (S::OwnedKey, V): Storable<S>,
    {
        let (store, probe) = (&self.store, key.probe());
        loop {
            let found = store.find::<true>(&probe, probe.hash(&store.index.hasher));
            let current = found.as_ref().filter(|found| store.may_serve(found, true));
            let unchanged = still(current);
            let decided = current
                .and_then(|found| S::view(found.key(), found.value()?, |_, value| decide(Some(value))));
            let done = match decided.unwrap_or_else(|| decide(None)) {
                Update::Keep => true,
                Update::Remove => {
                    // If the condition fails, an invalidation too many does no harm.
                    let _shared = store.share(|| key.to_bytes().map(Change::Remove));
                    store.remove(&probe, unchanged).is_some()
                }
                Update::Put(value) => {
                    (key.to_key(), value).write(Writer::new(store, unchanged, None)).result()?
                        || store.holds_nothing()
                }
            };
            if done {
                return Ok(());
            }
        }
    }
}
