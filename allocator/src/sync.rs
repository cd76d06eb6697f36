//! The locks and atomics of floodwall's protocols: the standard ones, or loom's under `--cfg floodwall_loom`.

use std::fmt;
#[cfg(not(floodwall_loom))]
use std::sync as imp;
use std::sync::{PoisonError, TryLockError};

pub use imp::{MutexGuard, atomic};
#[cfg(floodwall_loom)]
use loom::sync as imp;

/// A mutex without poisoning. The only user code that runs under a lock is a key's `Eq`, and it
/// runs before anything is changed.
#[derive(Default)]
pub struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

impl<T> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}
