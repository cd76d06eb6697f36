//! Everything that touches raw memory or needs a memory ordering, behind safe types.
//!
//! An item's life, and who may read it at each stage:
//!
//! 1. A [`Draft`](draft::Draft) is placed in memory. Only its writer knows the address.
//! 2. It is published in a slot of the [`Index`](index::Index). The holder of the shard's lock may read it, and so
//!    may a reader that has set a [`Hazard`](hazard::Hazard) on it and seen it still in its slot afterwards.
//!    A load sets its hazard before it publishes.
//! 3. The holder of the lock takes it out, and retires it to a [`Lane`](lane::Lane).
//! 4. Once a scan finds no hazard on it, its memory is free.
//!
//! Locks are taken in this order: the compactor, a lane, a shard or the debris, and then at most one
//! of the rest (a directory, a heap, the roster and then the calendar, the pinned items). A second shard is only tried.

mod bucket;
mod counted;
pub(crate) mod debris;
pub(crate) mod directory;
pub(crate) mod draft;
mod empty_box;
pub(crate) mod evacuation;
pub(crate) mod guard;
pub(crate) mod hazard;
pub(crate) mod header;
pub(crate) mod index;
pub(crate) mod item;
pub(crate) mod lane;
mod latch;
pub(crate) mod memory;
pub(crate) mod names;
pub(crate) mod nesting;
pub(crate) mod notice;
pub(crate) mod pending;
pub(crate) mod probe;
pub(crate) mod probing;
pub(crate) mod rebuild;
pub(crate) mod resident;
pub(crate) mod shard;
pub(crate) mod shared;
mod slot;
mod sweep;
pub(crate) mod table;
pub(crate) mod typed;
mod view;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can observe, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch has no effect that a program can observe.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Like [`prefetch`], for a line that is about to be written. It saves a second exchange with a
/// core that has the line too.
#[inline(always)]
pub(crate) fn prefetch_to_write(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can observe, and is a no-op where unknown.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}
