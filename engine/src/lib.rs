//! A multi-tenant in-process cache that stays inside its memory budget.
//!
//! A [`Cache`] owns a budget of real memory. Its [`Tenant`]s share that budget, and hold either
//! bytes or ordinary Rust [objects](Objects).
//!
//! ```
//! use floodwall::Cache;
//!
//! let cache = Cache::new(64 << 20)?;
//! let users = cache.tenant("users")?;
//!
//! users.insert("alice", "admin")?;
//! assert_eq!(users.get("alice").as_deref(), Some(&b"admin"[..]));
//! # Ok::<(), floodwall::Error>(())
//! ```
//!
//! A hit takes no lock and copies nothing: it returns a [`Ref`] to the value where it lies.
#![deny(unsafe_code)]

mod budget;
mod cache;
mod config;
mod error;
#[allow(unsafe_code, missing_debug_implementations, reason = "its `pub` types are sealed")]
mod raw;
mod runtime;
mod stats;
mod storage;
mod store;
mod sync;
mod tenant;

pub use budget::Budget;
pub use cache::{Cache, CacheBuilder};
pub use config::TenantConfig;
pub use error::Error;
pub use raw::guard::{Owned, Ref};
pub use stats::{CacheStats, MemoryStats, TenantStats};
pub use storage::{Boxed, Bytes, Entry, Key, Storage};
pub use tenant::{Objects, Tenant, WeakTenant};

/// The most and the least that a cache accepts. Past these, a call returns an [`Error`].
pub mod limits {
    pub use crate::raw::item::{MAX_KEY_LEN, MAX_VALUE_LEN};

    /// The smallest budget, apart from zero.
    pub const MIN_BUDGET: usize = 256 << 10;
    /// The largest budget.
    pub const MAX_BUDGET: usize = 8 << 40;
    /// The smallest [`limit`](crate::TenantConfig::limit) of a tenant.
    pub const MIN_LIMIT: usize = 4 << 10;
    /// The most tenants in one cache. Their records may also take at most half of the part of the
    /// budget that is not reserved, at about 1 KiB each.
    pub const MAX_TENANTS: usize = 250_000;
    /// The longest name of a tenant, in bytes.
    pub const MAX_NAME_LEN: usize = 1024;
    /// The longest that a call waits for another, unless it is set otherwise.
    pub const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);
}
