//! What a cache reports about itself.

/// A cache's statistics. Under traffic, the figures are from slightly different moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// The most memory that the cache may hold.
    pub budget: usize,
    /// The memory that it holds: the sum of the parts of `memory`.
    pub bytes: usize,
    /// Where that memory goes.
    pub memory: MemoryStats,
    /// The number of tenants.
    pub tenants: usize,
    /// The entries of all tenants.
    pub entries: usize,
    /// Reads that found their key, including those of tenants that are gone.
    pub hits: u64,
    /// Reads that did not.
    pub misses: u64,
    /// Entries that were removed to make room.
    pub evictions: u64,
    /// The bytes that compaction has copied.
    pub compacted_bytes: u64,
}

/// Where a cache's memory goes, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Keys and values, with the declared heap of objects.
    pub payload: usize,
    /// What each entry has before its key.
    pub headers: usize,
    /// What entries lose to their size class, to whole pages, or to `malloc`.
    pub rounding: usize,
    /// Vacant chunks in slabs that are in use.
    pub holes: usize,
    /// The buckets of the hash tables.
    pub index: usize,
    /// The eviction policy's history and queues.
    pub policy: usize,
    /// Entries that have been replaced, removed or cleared, but are still being read or have not
    /// been freed yet.
    pub pinned: usize,
    /// Free memory that is kept resident, to be reused.
    pub free: usize,
    /// The records of tenants, shards and slabs.
    pub bookkeeping: usize,
}

impl MemoryStats {
    /// The sum of the parts.
    pub fn total(&self) -> usize {
        let Self { payload, headers, rounding, holes, index, policy, pinned, free, bookkeeping } = self;
        payload + headers + rounding + holes + index + policy + pinned + free + bookkeeping
    }
}

/// A tenant's statistics. Under traffic, the figures are from slightly different moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantStats {
    /// The number of entries.
    pub entries: usize,
    /// What the tenant is charged: its entries, its index and its own record.
    pub bytes: usize,
    /// Reads that found their key.
    pub hits: u64,
    /// Reads that did not.
    pub misses: u64,
    /// Entries that were removed to make room, for this tenant or another.
    pub evictions: u64,
    /// Misses of keys that had been evicted recently, estimated from a sample when they are stored
    /// again. If these are a large part of `misses`, the tenant is thrashing.
    pub avoidable_misses: u64,
    /// About how much more memory would have turned `avoidable_misses` into hits.
    pub avoidable_with_bytes: usize,
}
