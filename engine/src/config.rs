//! A tenant's settings.

use std::any::Any;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::limits::MIN_LIMIT;
use crate::storage::Weigher;
use crate::{Boxed, Bytes, Error};

/// A tenant's storage and settings, for [`Cache::tenant_with`](crate::Cache::tenant_with).
///
/// With none, a tenant that can use it is sure of half its weighted share of the budget, and the
/// rest goes to whichever tenants earn the most hits from it.
///
/// ```
/// use floodwall::{Cache, TenantConfig};
///
/// let cache = Cache::new(64 << 20)?;
/// cache.tenant_with("paying", TenantConfig::new().reserved(32 << 20).weight(3))?;
/// cache.tenant_with("trial", TenantConfig::new().limit(4 << 20).max_entries(1000))?;
/// # Ok::<(), floodwall::Error>(())
/// ```
#[must_use]
pub struct TenantConfig<S = Bytes> {
    pub(crate) settings: Settings,
    storage: PhantomData<fn() -> S>,
}

/// A [`TenantConfig`] without its type.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) share: Share,
    /// A `Weigher<K, V>`.
    pub(crate) weigher: Option<Arc<dyn Any + Send + Sync>>,
}

/// The settings that decide how much of the cache a tenant gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) reserved: usize,
    pub(crate) limit: usize,
    pub(crate) max_entries: Option<usize>,
    pub(crate) weight: u32,
}

impl Default for Share {
    fn default() -> Self {
        Self { reserved: 0, limit: usize::MAX, max_entries: None, weight: 1 }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.share {
            Share { weight: 0, .. } => Err(Error::ZeroWeight),
            Share { limit, reserved, .. } if limit < reserved.max(MIN_LIMIT) => {
                Err(Error::LimitTooSmall { limit, reserved })
            }
            _ => Ok(()),
        }
    }
}

impl TenantConfig {
    /// A tenant of bytes.
    pub fn new() -> Self {
        Self::with(Settings::default())
    }
}

impl Default for TenantConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> TenantConfig<Boxed<K, V>> {
    /// A tenant of objects. `heap_bytes` gives what an entry owns beyond its `size_of`, which counts
    /// against the budget too. It is called once, when the entry is stored.
    ///
    /// ```
    /// use floodwall::{Cache, TenantConfig};
    ///
    /// let config = TenantConfig::objects(|_: &u64, name: &String| name.capacity());
    /// let names = Cache::new(64 << 20)?.tenant_with("names", config)?;
    /// names.insert(7, "Alice".to_owned())?;
    /// assert_eq!(*names.get(&7).unwrap(), "Alice");
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    pub fn objects(heap_bytes: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        let weigher: Weigher<K, V> = Box::new(heap_bytes);
        Self::with(Settings { weigher: Some(Arc::new(weigher)), ..Settings::default() })
    }
}

impl<S> TenantConfig<S> {
    pub(crate) fn with(settings: Settings) -> Self {
        Self { settings, storage: PhantomData }
    }

    /// Memory that no other tenant can take from this one. What it does not use is lent to the
    /// others, and comes back as it writes. The default is none.
    pub fn reserved(mut self, bytes: usize) -> Self {
        self.settings.share.reserved = bytes;
        self
    }

    /// The most that the tenant is charged, index included. The default is the whole budget.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.settings.share.limit = bytes;
        self
    }

    /// The most entries that the tenant holds. The default is no bound. With 0, it stores nothing.
    pub fn max_entries(mut self, entries: usize) -> Self {
        self.settings.share.max_entries = Some(entries);
        self
    }

    /// The tenant's part of the unreserved memory, relative to other tenants' weights. It is sure
    /// of half of that part, on top of its reservation. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.settings.share.weight = weight;
        self
    }
}

impl<S> Clone for TenantConfig<S> {
    fn clone(&self) -> Self {
        Self::with(self.settings.clone())
    }
}

impl<S> fmt::Debug for TenantConfig<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TenantConfig").field("share", &self.settings.share).finish_non_exhaustive()
    }
}
