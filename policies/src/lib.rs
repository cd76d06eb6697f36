//! The decisions of the [floodwall](https://docs.rs/floodwall) cache. Numbers go in and verdicts
//! come out: there are no threads, clocks or keys here.
//!
//! - [`eviction`] chooses which entries a shard keeps.
//! - [`expiry`] says when an entry ends, and when to load it again.
//! - [`sizing`] chooses how large a shard's table is.
//! - [`Lottery`] chooses which tenant gives up memory.
#![forbid(unsafe_code)]

pub mod eviction;
pub mod expiry;
mod lottery;
pub mod sizing;
mod word;

pub use lottery::Lottery;
pub use word::Word;

/// Maps `bits` evenly onto `0..n`.
#[inline]
pub fn reduce(bits: u32, n: usize) -> usize {
    ((u64::from(bits) * n as u64) >> 32) as usize
}
