//! A writer's way to memory.
//!
//! A write holds one lane from placing its item to the end. The lane has a stock of chunks and of budget, and a
//! batch of retired items, so that most writes share nothing with writers on other cores. Lanes are
//! locks and not thread-locals so that their number is bounded, and anyone can empty them.
//!
//! Holding a lane also keeps two promises, which [`Memory::sweep`] turns into waits:
//!
//! 1. A chunk is written during the hold in which it is allocated.
//! 2. A pointer to a shard is used only during the hold in which it is read.

mod retirement;

use std::mem::ManuallyDrop;
use std::{mem, ptr};

use bumpalo::Bump;
use floodwall_allocator::{Class, Magazine, Shortage};
pub(super) use retirement::Unlinked;

use super::bucket::Entry;
use super::counted::Counted;
use super::empty_box::EmptyBox;
use super::latch::LatchGuard;
use super::memory::{Memory, Shortfall};
use super::notice::Notice;
use super::prefetch_to_write;
use super::table::{Build, Table};

const MAX_QUOTA: usize = 128 << 10;

#[derive(Default)]
pub(super) struct LaneState {
    chunks: Magazine,
    retired: Vec<Unlinked>,
    retired_bytes: usize,
    /// How many retired items call for a scan, beyond `BATCH`. It rises with the cost of one.
    patience: usize,
    /// The most bytes to hold back in `allowance`. `retired` has half as many, and `chunks` up to twice
    /// as many, so that it has room for what a scan frees.
    quota: usize,
    /// Charged to the budget, for boxes to come.
    allowance: usize,
    /// The boxes of the last batch of objects, for the next to reuse: `malloc` is slow to take back and hand out boxes
    /// that lie far apart. They take half of the `allowance` that they left at most.
    boxes: Vec<EmptyBox>,
    /// Objects whose destructors, and entries whose listeners, must wait until no lock is held.
    dead: Vec<Counted>,
    notices: Vec<Notice>,
    /// Whether a user's call has had this lane since the housekeeper last asked.
    used: bool,
    scratch: Bump,
}

/// A locked lane.
pub(crate) struct Lane<'m> {
    pub(super) memory: &'m Memory,
    state: ManuallyDrop<LatchGuard<'m, LaneState>>,
    runs_destructors: bool,
}

impl<'m> Lane<'m> {
    #[inline(always)]
    pub(super) fn new(memory: &'m Memory, state: LatchGuard<'m, LaneState>) -> Self {
        Self { memory, state: ManuallyDrop::new(state), runs_destructors: false }
    }

    #[inline(always)]
    pub(super) fn mark_as_writers(&mut self) {
        self.state.used = true;
        self.run_destructors_on_release();
    }

    #[inline(always)]
    pub(crate) fn run_destructors_on_release(&mut self) {
        self.runs_destructors = true;
    }

    #[inline(always)]
    pub(crate) fn keep_destructors(&mut self) {
        self.runs_destructors = false;
    }

    pub(super) fn set_quota(&mut self, quota: usize) {
        self.state.quota = quota.min(MAX_QUOTA);
        self.state.chunks.set_quota((2 * quota).min(MAX_QUOTA));
    }

    /// Whether a user's call has had this lane since this was last asked.
    pub(crate) fn take_used(&mut self) -> bool {
        mem::take(&mut self.state.used)
    }

    /// Whether nothing here waits to be freed.
    pub(crate) fn is_clean(&self) -> bool {
        self.state.retired.is_empty() && self.state.dead.is_empty() && self.state.notices.is_empty()
    }

    /// The bytes of chunks, and of budget, in stock.
    pub(crate) fn stock(&self) -> (usize, usize) {
        (self.state.chunks.bytes(), self.state.allowance)
    }

    /// Allocates a chunk for an item.
    #[inline(always)]
    pub(super) fn allocate(&mut self, class: Class) -> Result<usize, Shortfall> {
        let Some((chunk, next)) = self.state.chunks.take(&self.memory.items, class) else {
            let chunk = self.state.chunks.allocate(&self.memory.items, class);
            return chunk.map_err(|error| Shortfall::from(error, class.size(), Shortfall::Slab));
        };
        [0, class.size() / 2, class.size() - 1]
            .into_iter()
            .for_each(|offset| prefetch_to_write(next + offset));
        Ok(chunk)
    }

    /// Allocates a chunk for an item that is being moved, if that takes no more memory.
    pub(super) fn allocate_resident(&mut self, class: Class) -> Option<usize> {
        self.state.chunks.allocate_resident(&self.memory.items, class).ok()
    }

    /// A box that an object has lately left.
    #[inline(always)]
    pub(super) fn take_box(&mut self) -> Option<EmptyBox> {
        self.state.boxes.pop()
    }

    /// Charges the budget for a box, spending `saved` first.
    #[inline]
    pub(super) fn charge(&mut self, bytes: usize, saved: &mut usize) -> Result<(), Shortfall> {
        if self.state.allowance < bytes {
            let (budget, held) = (&self.memory.budget, self.state.allowance + *saved);
            let missing = bytes.saturating_sub(held);
            let charged = budget
                .charge_between(missing, missing + self.state.quota / 2)
                .ok_or(Shortfall::Bytes(bytes))?;
            (self.state.allowance, *saved) = (held + charged, 0);
            if budget.available() < budget.low_water() {
                budget.report(Shortage::Bytes);
            }
        }
        self.state.allowance -= bytes;
        Ok(())
    }

    /// Allocates the memory for a table.
    pub(super) fn allocate_table(&mut self, build: Build, saved: &mut usize) -> Result<usize, Shortfall> {
        let (heap, size) = (&self.memory.tables, build.size());
        let (start, needed) = match heap.geometry().class(size) {
            Some(class) => {
                self.memory.budget.refund(mem::take(saved)); // A slab is charged directly.
                (Magazine::default().allocate(heap, class), heap.geometry().slab())
            }
            None => (heap.allocate_run(size, saved), heap.geometry().rounded(size)),
        };
        let start = start.map_err(|error| Shortfall::from(error, needed, Shortfall::Bytes(needed)))?;
        Ok(assert_addressable(start + size) - size)
    }

    /// Frees a table that no directory leads to any more. Readers may still be in it.
    pub(super) fn free_table(&mut self, table: Table) {
        let (heap, size) = (&self.memory.tables, table.build().size());
        match heap.geometry().class(size) {
            _ if table.buckets() == 0 => return,
            Some(class) => Magazine::default().free(heap, class, table.start()),
            None => heap.free_run(table.start(), size),
        }
        self.memory.raise_signal();
    }

    #[inline]
    fn refund(&mut self, bytes: usize) {
        let state = &mut **self.state;
        state.allowance += bytes;
        if state.allowance > state.quota {
            self.memory.budget.refund(mem::replace(&mut state.allowance, state.quota / 2) - state.quota / 2);
        }
    }

    /// Gives back the stock of chunks, boxes and budget.
    pub(super) fn flush(&mut self) {
        self.state.boxes = Vec::new();
        self.state.chunks.flush(&self.memory.items);
        self.memory.budget.refund(mem::take(&mut self.state.allowance));
    }

    /// Gives back the chunks of slabs under evacuation.
    pub(super) fn flush_closed(&mut self) {
        self.state.chunks.flush_closed(&self.memory.items);
    }
}

impl Drop for Lane<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let state = unsafe { ManuallyDrop::take(&mut self.state) };
        if state.dead.len() | state.notices.len() != 0 && self.runs_destructors {
            retirement::bury(self.memory, state);
        }
    }
}

/// A slot has room for 48 bits of address, which is all that operating systems give unasked.
#[inline]
pub(super) fn assert_addressable(address: usize) -> usize {
    assert!(
        address as u64 <= Entry::ADDRESS,
        "the address {:p} has more than 48 bits",
        ptr::without_provenance::<u8>(address)
    );
    address
}
