//! The decisions of the [floodwall](https://docs.rs/floodwall) cache. Numbers go in and verdicts
//! come out: there are no threads, clocks or keys here.
//!
//! - [`eviction`] chooses which entries a shard keeps.
//! - [`sizing`] chooses how large a shard's table is.
//! - [`Lottery`] chooses which tenant gives up memory.
#![forbid(unsafe_code)]

pub mod eviction;
mod lottery;
pub mod sizing;

pub use lottery::Lottery;

/// Maps `bits` evenly onto `0..n`.
#[inline]
pub fn reduce(bits: u32, n: usize) -> usize {
    ((u64::from(bits) * n as u64) >> 32) as usize
}
