//! One cache's physical memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use crossbeam_utils::CachePadded;
use floodwall_allocator::{AllocError, Budget, Geometry, Heap};

use super::counted::Counted;
use super::debris::Debris;
use super::lane::{Lane, LaneState, Unlinked};
use super::latch::{Latch, LatchGuard};
use super::{hazard, table};
use crate::sync::Mutex;

/// From this budget up, all slabs lie in huge pages. That ends for good below a quarter of it.
const HUGE_PAGES_FROM: usize = 256 << 20;

/// Why memory could not be had, and what would help.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shortfall {
    /// A free slab for items.
    Slab,
    /// This many uncharged bytes.
    Bytes(usize),
    /// The operating system refused address space for this many bytes, with this code.
    Map(usize, Option<i32>),
}

impl Shortfall {
    pub(super) fn from(error: AllocError, bytes: usize, over_budget: Self) -> Self {
        match error {
            AllocError::OverBudget => over_budget,
            AllocError::Map(error) => Self::Map(bytes, error.raw_os_error()),
        }
    }
}

/// Whether the housekeeper has work here, and knows it.
#[repr(u8)]
enum Signal {
    Quiet,
    Raised,
    Heard,
}

/// The heaps, the lanes through which writers use them, and what is waiting to be freed.
pub(crate) struct Memory {
    pub(crate) budget: Arc<Budget>,
    pub(crate) items: Heap,
    pub(crate) tables: Heap,
    pub(super) lanes: Box<[CachePadded<Latch<LaneState>>]>,
    /// Retired items that were still being read at the last scan.
    pub(super) pinned: Mutex<Vec<Unlinked>>,
    /// Their bytes, and those of runs that only an `Owned` keeps.
    pub(super) pinned_bytes: AtomicUsize,
    pub(super) debris: Mutex<Vec<Debris>>,
    bookkeeping: AtomicUsize,
    signal: AtomicU8,
}

impl Memory {
    /// Memory laid out for about `size` bytes, with a limit of none yet.
    pub(crate) fn new(size: usize, writers: usize) -> Self {
        let budget = Arc::new(Budget::new(0));
        let lanes = (2 * writers).min(size >> 21).max(2).next_power_of_two();
        Self {
            items: Heap::new(Geometry::new(size, 8), Arc::clone(&budget), size >= HUGE_PAGES_FROM),
            // Tables come in few sizes and small numbers, so their slabs are smaller.
            tables: Heap::new(Geometry::new(size / 16, table::ALIGN), Arc::clone(&budget), false)
                .keeping_scraps()
                .readable_when_free(),
            budget,
            lanes: (0..lanes).map(|_| CachePadded::default()).collect(),
            pinned: Mutex::default(),
            pinned_bytes: 0.into(),
            debris: Mutex::default(),
            bookkeeping: 0.into(),
            signal: AtomicU8::new(Signal::Quiet as u8),
        }
    }

    /// Maps the address space that a budget of `size` needs.
    pub(crate) fn reserve(&self, size: usize) -> io::Result<()> {
        self.items.reserve(size)?;
        self.tables.reserve(size / 4)
    }

    /// Fits what lanes hold back, and the size of pages, to a budget of `size`.
    pub(crate) fn scale_to(&self, size: usize) {
        if size < HUGE_PAGES_FROM / 4 {
            self.items.forgo_huge_pages();
        }
        let quota = size / 512 / self.lanes.len();
        self.sweep(|lane| lane.set_quota(quota));
    }

    /// This thread's lane, or another if that is taken.
    #[inline(always)]
    pub(crate) fn lane(&self) -> Lane<'_> {
        let mut lane = self.background_lane();
        lane.mark_as_writers();
        lane
    }

    /// A lane for work that is the cache's own. It does not count as use, and runs no destructors
    /// when it is let go, so it may be taken under the compactor's lock.
    #[inline(always)]
    pub(crate) fn background_lane(&self) -> Lane<'_> {
        let own = &self.lanes[hazard::known_thread_number() & (self.lanes.len() - 1)];
        Lane::new(self, own.try_lock().unwrap_or_else(|| self.another_lane()))
    }

    #[cold]
    fn another_lane(&self) -> LatchGuard<'_, LaneState> {
        let (first, mask) = (hazard::thread_number(), self.lanes.len() - 1);
        let nth = |n: usize| &self.lanes[first.wrapping_add(n) & mask];
        (0..=mask.min(3)).find_map(|n| nth(n).try_lock()).unwrap_or_else(|| nth(0).lock())
    }

    /// Visits each lane in turn, as a background lane. Whatever writers were doing in a lane when
    /// this began has ended when it returns. The caller must hold no lane.
    pub(crate) fn sweep(&self, mut visit: impl FnMut(&mut Lane<'_>)) {
        self.lanes.iter().for_each(|lane| visit(&mut Lane::new(self, lane.lock())));
    }

    /// Frees every retired item that has no reader, and runs the destructors. With `flush`, lanes
    /// also give back their stock. The caller must hold no lock.
    pub(crate) fn reclaim(&self, flush: bool) {
        let mut first = true;
        self.sweep(|lane| {
            if std::mem::take(&mut first) {
                lane.adopt_pinned();
            }
            lane.reclaim();
            if flush {
                lane.flush();
            }
            lane.run_destructors_on_release();
        });
    }

    /// Runs the destructors that this thread's background lane has left. The caller holds no lock.
    pub(crate) fn run_destructors(&self) {
        self.background_lane().run_destructors_on_release();
    }

    /// The bytes that only readers keep from being freed.
    #[inline]
    pub(crate) fn pinned_bytes(&self) -> usize {
        self.pinned_bytes.load(Relaxed)
    }

    /// Every protected address, sorted.
    pub(crate) fn pins(&self) -> Vec<usize> {
        let mut pins = Vec::new();
        hazard::scan(|address| pins.push(address));
        pins.sort_unstable();
        pins
    }

    /// Gives up a share of a run that is counted as pinned, and frees the run if it was the last.
    pub(super) fn release_run(&self, run: Counted) {
        if let Some(item) = run.release_run() {
            let charge = item.footprint(self.items.geometry()).charge;
            crate::sync::mapped::write(item.address());
            self.items.free_run(item.base(), charge);
            self.pinned_bytes.fetch_sub(charge, Relaxed);
        }
    }

    /// The bytes of the cache's own records, apart from the heaps'.
    pub(crate) fn bookkeeping(&self) -> usize {
        self.bookkeeping.load(Relaxed)
    }

    /// Counts `bytes` of records, which the caller has charged to the budget.
    pub(crate) fn add_bookkeeping(&self, bytes: usize) {
        self.bookkeeping.fetch_add(bytes, Relaxed);
    }

    /// Refunds `bytes` of records.
    pub(crate) fn remove_bookkeeping(&self, bytes: usize) {
        self.bookkeeping.fetch_sub(bytes, Relaxed);
        self.budget.refund(bytes);
    }

    /// Notes that the housekeeper has something to do. Whatever that is must be behind a lock that
    /// the housekeeper takes after [`Self::lower_signal`].
    #[inline]
    pub(crate) fn raise_signal(&self) {
        if self.signal.load(Relaxed) == Signal::Quiet as u8 {
            let _ = self.signal.compare_exchange(Signal::Quiet as u8, Signal::Raised as u8, Relaxed, Relaxed);
        }
    }

    /// Whether the caller is the one who must call the housekeeper.
    #[inline]
    pub(crate) fn hear_signal(&self) -> bool {
        self.signal.load(Relaxed) == Signal::Raised as u8
            && self
                .signal
                .compare_exchange(Signal::Raised as u8, Signal::Heard as u8, Relaxed, Relaxed)
                .is_ok()
    }

    pub(crate) fn lower_signal(&self) {
        self.signal.store(Signal::Quiet as u8, Relaxed);
    }
}
