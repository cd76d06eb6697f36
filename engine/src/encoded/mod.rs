//! Tenants of serde types: bytes, with a codec.
//!
//! The codec is postcard, which is compact and fast because it writes no names or types. So it
//! would read one type's bytes as another's if it were asked to. Within a process a tenant has one
//! type. What leaves the process carries the [schema](schema) of that type.

mod buffer;
mod completeness;
mod schema;

use std::borrow::Borrow;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::buffer::{Buffer, EncodedKey};
use crate::config::Settings;
use crate::raw::probe::{Flat, Probe};
use crate::writer::{Writer, Written};
use crate::{EntryRef, Error, Key, Ref, Storable, Storage, Tenant, TenantConfig, ToKey};

/// Storage for keys and values that serde turns into bytes. A read decodes a value of its own.
/// Two keys are the same if their bytes are.
pub struct Encoded<K, V>(PhantomData<fn(K) -> (K, V)>);

impl<K, V> std::fmt::Debug for Encoded<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Encoded")
    }
}

/// A tenant of serde keys and values. See [`TenantConfig::serde`].
pub type Serde<K, V> = Tenant<Encoded<K, V>>;

impl TenantConfig {
    /// A tenant whose keys and values are stored as bytes, and so are measured exactly, and fit for
    /// snapshots and for sharing. It needs the feature `serde`.
    ///
    /// Stored entries carry a fingerprint of the types' names, fields and variants. A program whose
    /// types differ finds none of them, and starts cold.
    ///
    /// ```
    /// use floodwall::{Cache, TenantConfig};
    ///
    /// let config = TenantConfig::serde::<String, Vec<u32>>();
    /// let orders = Cache::new(64 << 20)?.tenant_with("orders", config)?;
    /// orders.insert("alice".to_owned(), vec![7, 9])?;
    /// assert_eq!(orders.get("alice"), Some(vec![7, 9]));
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    ///
    /// The encoding is [postcard](https://docs.rs/postcard), which does not describe itself. Types
    /// that need that (`flatten`, `tag`, `untagged`, `serde_json::Value`) are refused with
    /// [`Error::Codec`] when the tenant is created, and so is a write that skips a field. Cache those
    /// as [objects](Self::objects), or as the bytes of their JSON.
    pub fn serde<K, V>() -> TenantConfig<Encoded<K, V>>
    where
        Encoded<K, V>: Storage,
    {
        TenantConfig::with(Settings::DEFAULT)
    }
}

#[inline]
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::take_from_bytes(bytes).ok().and_then(|(value, rest)| rest.is_empty().then_some(value))
}

impl<K, V> Encoded<K, V>
where
    K: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + 'static,
{
    #[inline]
    fn write<'a>(key: &K, value: Option<&V>, writer: Writer<'a, '_, Self>) -> Written<'a, Self> {
        let (probe, mut bytes) = (EncodedKey::new(key), Buffer::<512>::new());
        let encoded = match (&probe.error, value) {
            (Some(error), _) => Err(Error::clone(error)),
            (None, None) => Ok(()),
            // Trying a tenant's first value finds a type that does not read what it writes.
            (None, Some(value)) => bytes.encode(value).and_then(|()| {
                if writer.store.is_vacant() && decode::<V>(&bytes).is_none() {
                    return Err(Error::unreadable::<V>());
                }
                Ok(())
            }),
        };
        match encoded {
            Ok(()) => writer.write_bytes(&probe.bytes, &bytes, value.map(|value| (key, value))),
            Err(error) => {
                let _shared = probe.error.is_none().then(|| writer.share(&probe.bytes));
                writer.refuse(&probe, error)
            }
        }
    }
}

impl<K, V> Storage for Encoded<K, V>
where
    K: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + 'static,
{
    type Key = K;
    type Value = V;
    type OwnedKey = K;
    type Read<'a> = V;
    type Entry<'a> = (K, V);
    type Layout = Flat;

    fn schema() -> Result<Option<u64>, Error> {
        let description = schema::describe::<K>()? + "=>" + &schema::describe::<V>()?;
        Ok(Some(xxhash_rust::xxh3::xxh3_64(description.as_bytes()).clamp(1, u64::MAX - 1)))
    }

    #[inline]
    fn read(value: Ref<'_>) -> Option<V> {
        decode(&value)
    }

    fn entry(entry: EntryRef<'_>) -> Option<(K, V)> {
        decode(entry.key()).zip(decode(entry.value()))
    }

    fn view<T>(key: &[u8], value: &[u8], f: impl FnOnce(&K, &V) -> T) -> Option<T> {
        Some(f(&decode(key)?, &decode(value)?))
    }

    fn write_absence<'a>(key: K, writer: Writer<'a, '_, Self>) -> Written<'a, Self> {
        Self::write(&key, None, writer)
    }
}

/// `ToOwned` and not `Borrow`, since an array borrows as a slice, which has other bytes.
impl<Q, K, V> Key<Encoded<K, V>> for Q
where
    Q: Serialize + ToOwned<Owned = K> + ?Sized,
    K: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + 'static,
{
    #[inline(always)]
    fn probe(&self) -> impl Probe<Layout = Flat> {
        EncodedKey::new(self)
    }

    fn to_bytes(&self) -> Option<Box<[u8]>> {
        let key = EncodedKey::new(self);
        key.error.is_none().then(|| key.bytes[..].into())
    }
}

impl<Q, K, V> ToKey<Encoded<K, V>> for Q
where
    Q: Serialize + ToOwned<Owned = K> + ?Sized,
    K: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + 'static,
{
    fn to_key(&self) -> K {
        self.to_owned()
    }

    fn is_key(&self, key: &K) -> bool {
        EncodedKey::new(self).is(&EncodedKey::new(key).bytes)
    }
}

impl<A: Borrow<K>, B: Borrow<V>, K, V> Storable<Encoded<K, V>> for (A, B)
where
    K: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + 'static,
{
    #[inline]
    fn write<'a>(self, writer: Writer<'a, '_, Encoded<K, V>>) -> Written<'a, Encoded<K, V>> {
        Encoded::write(self.0.borrow(), Some(self.1.borrow()), writer)
    }
}
