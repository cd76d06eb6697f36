//! When entries end, and when they should be loaded again. Times are milliseconds from any origin.

mod due;
mod lifetime;

pub use due::DueTree;
pub use lifetime::{Lifetime, Terms, Verdict};

/// A time that never comes. It is over 500 years after the origin.
pub const NEVER: u64 = (1 << 44) - 1;

/// Shortens `ttl` by up to `jitter` of itself, so that entries written together do not end together.
#[inline]
pub fn jittered(ttl: u64, jitter: f64, random: f64) -> u64 {
    ttl - (ttl as f64 * jitter * random).min(ttl.saturating_sub(1) as f64) as u64
}
