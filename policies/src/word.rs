//! Memory that the caller lends to a policy.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A word of a policy's own, inside a table or an entry. Other threads may be looking at the same
/// memory, so it is accessed atomically, but it orders nothing.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    /// A word with this value.
    pub fn new(value: u64) -> Self {
        Self(value.into())
    }

    /// Its value.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Changes its value.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}
