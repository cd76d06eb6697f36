//! floodwall, with its default settings.

use super::stored::{Key, Object, Value, touch};
use super::{Contender, Limit, Sizing};
use crate::MIB;
use floodwall::{Cache, Objects, Tenant, TenantConfig};

/// A cache whose budget is the limit, or else has room to spare for the entries.
fn cache(sizing: Sizing) -> Cache {
    let budget = match sizing.limit {
        Limit::Entries(entries) => (4 * entries * sizing.mean_entry).max(16 * MIB),
        Limit::Bytes(bytes) => bytes,
    };
    Cache::new(budget).expect("the budget should be usable")
}

/// One tenant of bytes.
pub struct Floodwall {
    cache: Cache,
    tenant: Tenant,
}

impl Floodwall {
    pub fn new(sizing: Sizing) -> Self {
        let config = match sizing.limit {
            Limit::Entries(entries) => TenantConfig::new().max_entries(entries),
            Limit::Bytes(_) => TenantConfig::new(),
        };
        let cache = cache(sizing);
        let tenant = cache.tenant_with("bytes", config).expect("an empty cache should take a tenant");
        Self { cache, tenant }
    }
}

impl Contender for Floodwall {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<usize> {
        self.tenant.read(key)
    }

    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) -> bool {
        Contender::insert(&self.tenant, key, value)
    }

    fn payload(&self) -> Option<usize> {
        Some(self.cache.stats().memory.payload)
    }

    fn compacted(&self) -> Option<u64> {
        Some(self.cache.stats().compacted_bytes)
    }
}

impl Contender for Tenant {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<usize> {
        self.get(key).map(|value| touch(&value))
    }

    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) -> bool {
        Tenant::insert(self, key, value).is_ok()
    }
}

/// One tenant of objects.
pub struct FloodwallObjects(Objects<Key, Object>);

impl FloodwallObjects {
    pub fn new(sizing: Sizing) -> Self {
        let config = TenantConfig::objects(|_: &Key, object: &Object| object.body.capacity());
        let config = match sizing.limit {
            Limit::Entries(entries) => config.max_entries(entries),
            Limit::Bytes(_) => config,
        };
        Self(cache(sizing).tenant_with("objects", config).expect("an empty cache should take a tenant"))
    }
}

impl Contender for FloodwallObjects {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<usize> {
        self.0.get(key).map(|object| touch(object.bytes()))
    }

    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) -> bool {
        self.0.insert(Key::from_slice(key), Object::copy_from(value)).is_ok()
    }
}
