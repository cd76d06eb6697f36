//! The standard atomics and locks, or loom's under `--cfg floodwall_loom`.

pub(crate) use floodwall_allocator::sync::{Mutex, atomic};
#[cfg(not(floodwall_loom))]
pub(crate) use std::thread;

/// Loom has no timeouts, and a model that needed one would be a deadlock.
#[cfg(floodwall_loom)]
pub(crate) mod thread {
    pub(crate) use loom::thread::{Thread, current, yield_now};

    pub(crate) fn park_timeout(_: std::time::Duration) {
        loom::thread::park();
    }
}

/// Mapped memory, which loom cannot see by itself.
#[cfg(not(floodwall_loom))]
pub(crate) mod mapped {
    /// Marks a plain read of the item at `address`.
    #[inline(always)]
    pub(crate) fn read(_address: usize) {}

    /// Marks the item at `address` as written or freed.
    #[inline(always)]
    pub(crate) fn write(_address: usize) {}

    /// Marks a box as given back to `malloc`, whose own ordering loom cannot see.
    #[inline(always)]
    pub(crate) fn forget(_address: usize) {}

    /// Marks a value whose address may be compared after it is freed. Loom replays each run, so the
    /// result must not depend on whether `malloc` has used that address again.
    #[inline(always)]
    pub(crate) fn reserve<T>(_value: &std::sync::Arc<T>) {}
}

/// Stands a loom atomic beside each word of a table, and a loom cell beside each item.
#[cfg(floodwall_loom)]
pub(crate) mod mapped {
    use std::collections::HashMap;
    use std::sync::{Arc, Mutex};

    use loom::cell::UnsafeCell;

    use super::atomic::AtomicU64;

    loom::lazy_static! {
        static ref WORDS: Mutex<HashMap<usize, Arc<AtomicU64>>> = Mutex::default();
        static ref ITEMS: Mutex<HashMap<usize, UnsafeCell<()>>> = Mutex::default();
    }

    pub(crate) fn word(address: usize) -> Arc<AtomicU64> {
        Arc::clone(WORDS.lock().unwrap().entry(address).or_default())
    }

    pub(crate) fn read(address: usize) {
        ITEMS.lock().unwrap().entry(address).or_default().with(|_| ());
    }

    pub(crate) fn forget(address: usize) {
        ITEMS.lock().unwrap().remove(&address);
    }

    pub(crate) fn reserve<T>(value: &Arc<T>) {
        std::mem::forget(Arc::downgrade(value));
    }

    pub(crate) fn write(address: usize) {
        ITEMS.lock().unwrap().entry(address).or_default().with_mut(|_| ());
    }
}

/// Declares a `static` that each of loom's executions gets afresh.
macro_rules! global {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $init:expr;) => {
        #[cfg(not(floodwall_loom))]
        $(#[$doc])*
        static $name: $type = $init;
        #[cfg(floodwall_loom)]
        loom::lazy_static! { static ref $name: $type = $init; }
    };
}

/// Declares a thread-local with a constant initial value.
macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $init:expr;) => {
        #[cfg(not(floodwall_loom))]
        std::thread_local! { $(#[$doc])* static $name: $type = const { $init }; }
        #[cfg(floodwall_loom)]
        loom::thread_local! { static $name: $type = $init; }
    };
}

pub(crate) use {global, local};
