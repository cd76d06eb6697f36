//! The two caches that the demo compares, behind one interface.

use anyhow::Result;
use floodwall::{Cache, Tenant};
use lru::LruCache;

use super::BUDGET;

/// Who asks for a key. Customers have separate keys, and share one budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Customer {
    /// The one whose results are reported.
    Main,
    /// Another user of the same cache.
    Neighbour,
}

/// A cache of [`BUDGET`] bytes.
pub trait Contender: Sized {
    /// Creates an empty cache with default settings.
    fn new() -> Result<Self>;

    /// Reads a key, and returns whether it was a hit.
    fn get(&mut self, customer: Customer, key: u64) -> bool;

    /// Stores a copy of `value`.
    fn insert(&mut self, customer: Customer, key: u64, value: &[u8]) -> Result<()>;

    /// The bytes of keys and values held.
    fn payload(&self) -> usize;

    /// Reads a key, inserts it on a miss, and returns whether it was a hit.
    fn request(&mut self, customer: Customer, key: u64, value: &[u8]) -> Result<bool> {
        let hit = self.get(customer, key);
        if !hit {
            self.insert(customer, key, value)?;
        }
        Ok(hit)
    }
}

/// One LRU list for all customers, bounded as most caches are: by the length of keys and values.
pub struct Lru {
    entries: LruCache<(Customer, u64), Box<[u8]>>,
    payload: usize,
}

impl Lru {
    fn weight(value: &[u8]) -> usize {
        size_of::<u64>() + value.len()
    }
}

impl Contender for Lru {
    fn new() -> Result<Self> {
        Ok(Self { entries: LruCache::unbounded(), payload: 0 })
    }

    fn get(&mut self, customer: Customer, key: u64) -> bool {
        self.entries.get(&(customer, key)).is_some()
    }

    fn insert(&mut self, customer: Customer, key: u64, value: &[u8]) -> Result<()> {
        self.payload += Self::weight(value);
        if let Some(replaced) = self.entries.put((customer, key), value.into()) {
            self.payload -= Self::weight(&replaced);
        }
        while self.payload > BUDGET
            && let Some((_, evicted)) = self.entries.pop_lru()
        {
            self.payload -= Self::weight(&evicted);
        }
        Ok(())
    }

    fn payload(&self) -> usize {
        self.payload
    }
}

/// floodwall, with a tenant for each customer.
pub struct Floodwall {
    cache: Cache,
    tenants: [Tenant; 2],
}

impl Contender for Floodwall {
    fn new() -> Result<Self> {
        let cache = Cache::new(BUDGET)?;
        Ok(Self { tenants: [cache.tenant("main")?, cache.tenant("neighbour")?], cache })
    }

    fn get(&mut self, customer: Customer, key: u64) -> bool {
        self.tenants[customer as usize].get(&key.to_le_bytes()).is_some()
    }

    fn insert(&mut self, customer: Customer, key: u64, value: &[u8]) -> Result<()> {
        Ok(self.tenants[customer as usize].insert(key.to_le_bytes(), value)?)
    }

    fn payload(&self) -> usize {
        self.cache.stats().memory.payload
    }
}
