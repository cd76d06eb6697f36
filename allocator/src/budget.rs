//! The count of resident bytes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::region::{EXTENT, has_huge_extents, page_size};

/// What is about to run out. Compaction that starts now finishes before anyone has to wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Free slabs.
    Slabs = 1,
    /// Uncharged bytes, which runs and boxed objects draw on.
    Bytes = 2,
}

/// Resident bytes, and their limit. The counters guard no other memory, so all are relaxed.
#[derive(Debug)]
pub struct Budget {
    used: CachePadded<AtomicUsize>,
    limit: AtomicUsize,
    shortages: AtomicU8,
}

impl Budget {
    /// A budget with nothing charged.
    pub fn new(limit: usize) -> Self {
        Self { used: CachePadded::default(), limit: limit.into(), shortages: 0.into() }
    }

    /// The most that may be charged.
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Changes the limit. Charges fail until what is used falls below it.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// The bytes charged.
    #[inline]
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The bytes that can still be charged.
    #[inline]
    pub fn available(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// Charges as much as is available between `least` and `most`, or nothing.
    #[inline]
    #[must_use]
    pub fn charge_between(&self, least: usize, most: usize) -> Option<usize> {
        let (limit, mut charged) = (self.limit(), 0);
        let update = |used: usize| {
            charged = limit.saturating_sub(used).min(most);
            (charged >= least).then_some(used + charged)
        };
        self.used.fetch_update(Relaxed, Relaxed, update).ok().map(|_| charged)
    }

    /// Charges `bytes` if they are available.
    #[must_use]
    pub fn try_charge(&self, bytes: usize) -> bool {
        self.charge_between(bytes, bytes).is_some()
    }

    /// Charges `bytes` of huge pages, if the heap has `used` enough for that to pay, and memory is plentiful.
    pub(crate) fn try_charge_huge_pages(&self, bytes: usize, used: usize) -> bool {
        used >= EXTENT / 2
            && self.available() >= bytes + 3 * EXTENT
            && has_huge_extents(page_size())
            && self.try_charge(bytes)
    }

    /// Charges `bytes` even past the limit, for memory that is already in use.
    pub fn overdraw(&self, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
    }

    /// Takes back an earlier charge.
    #[inline]
    pub fn refund(&self, bytes: usize) {
        let used = self.used.fetch_sub(bytes, Relaxed);
        debug_assert!(used >= bytes, "refunded {bytes} of {used} bytes");
    }

    /// Bytes count as short when fewer than this are available.
    pub fn low_water(&self) -> usize {
        self.limit() / 512
    }

    /// The most urgent shortage reported and not yet settled.
    #[inline]
    pub fn shortage(&self) -> Option<Shortage> {
        match self.shortages.load(Relaxed) {
            0 => None,
            bits if bits & Shortage::Slabs as u8 != 0 => Some(Shortage::Slabs),
            _ => Some(Shortage::Bytes),
        }
    }

    /// Asks for compaction.
    pub fn report(&self, shortage: Shortage) {
        if self.shortages.load(Relaxed) & shortage as u8 == 0 {
            self.shortages.fetch_or(shortage as u8, Relaxed);
        }
    }

    /// Records that a shortage is over, or that compaction can do no more for it.
    pub fn settle(&self, shortage: Shortage) {
        self.shortages.fetch_and(!(shortage as u8), Relaxed);
    }
}
