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

use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use bumpalo::Bump;
use floodwall_allocator::{Class, Magazine, Shortage};

use super::bucket::Entry;
use super::counted::Counted;
use super::empty_box::EmptyBox;
use super::item::{Home, Item};
use super::latch::LatchGuard;
use super::memory::{Memory, Shortfall};
use super::nesting::Nesting;
use super::notice::{Cause, Listener, Notice};
use super::table::{Build, Table};
use super::{hazard, prefetch_to_write};
use crate::sync::mapped;

/// The fewest retired items that are worth a scan.
const BATCH: usize = if cfg!(floodwall_loom) { 1 } else { 64 };

const MAX_QUOTA: usize = 128 << 10;

/// An item that no index leads to any more, though it may still have readers.
pub(super) struct Unlinked {
    address: usize,
    /// The class of its chunk, unless it is counted.
    class: Option<Class>,
}

impl Unlinked {
    #[inline]
    fn item(&self) -> Item<'_> {
        // SAFETY: the item is freed only by consuming `self`.
        unsafe { Item::at(self.address) }
    }
}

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
    /// Those of the last batch of objects, for the next to reuse: `malloc` is slow to take back and hand out boxes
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

    /// Frees the item at `address` once it has no readers.
    ///
    /// # Safety
    ///
    /// The item must have been published in this cache, and just been unlinked by the caller.
    #[inline]
    pub(super) unsafe fn retire(&mut self, address: usize) {
        // SAFETY: the caller's promise, and nothing else can free the item now.
        unsafe {
            let (footprint, class) = Item::at(address).placement(self.memory.items.geometry());
            self.retire_placed(address, footprint.charge, class);
        }
    }

    /// # Safety
    ///
    /// As for `retire`, and the item must have this charge and class.
    #[inline(always)]
    pub(super) unsafe fn retire_placed(&mut self, address: usize, charge: usize, class: Option<Class>) {
        let state = &mut **self.state;
        self.memory.raise_signal();
        state.retired.push(Unlinked { address, class });
        state.retired_bytes += charge;
        if state.retired.len() >= BATCH + state.patience || state.retired_bytes > state.quota / 2 {
            self.reclaim();
        }
    }

    /// Leaves a notice, to be delivered when a user's call or the housekeeper lets go of this lane.
    #[inline(never)]
    pub(super) fn post(&mut self, listener: Listener, item: Item<'_>, cause: Cause, memory: &Arc<Memory>) {
        self.state.notices.extend(Notice::new(listener, item, cause, memory));
    }

    /// Takes the pinned items back, to see whether they still are.
    pub(super) fn adopt_pinned(&mut self) {
        if self.memory.pinned_bytes() > 0 {
            let geometry = self.memory.items.geometry();
            let pinned = mem::take(&mut *self.memory.pinned.lock());
            let bytes = pinned.iter().map(|item| item.item().footprint(geometry).charge).sum();
            self.memory.pinned_bytes.fetch_sub(bytes, Relaxed);
            self.state.retired.extend(pinned);
        }
    }

    /// Frees the retired items that have no reader.
    #[inline(never)]
    pub(super) fn reclaim(&mut self) {
        let (memory, state) = (self.memory, &mut **self.state);
        if state.retired.is_empty() {
            return;
        }
        let (mut retired, mut scratch) = (mem::take(&mut state.retired), mem::take(&mut state.scratch));

        // Readers may hold many other items. The filter spares us from sorting their addresses.
        let (mut filter, mut hazards) = (None, bumpalo::collections::Vec::new_in(&scratch));
        let records = hazard::scan(|address| {
            let filter = filter.get_or_insert_with(|| Filter::of(&retired));
            hazards.extend(filter.may_contain(address).then_some(address));
        });
        hazards.sort_unstable();
        let is_held = |item: &mut Unlinked| hazards.binary_search(&item.address).is_ok();
        let mut held =
            if hazards.is_empty() { Vec::new() } else { retired.extract_if(.., is_held).collect() };
        // SAFETY: these were unlinked before the scan, which found no hazard on them.
        retired.drain(..).for_each(|item| unsafe { self.free(item) });
        retired.append(&mut held);
        drop(hazards);

        // A few small items are probably just being read. More would make every scan slow.
        let state = &mut **self.state;
        state.retired_bytes =
            retired.iter().map(|item| item.item().footprint(memory.items.geometry()).charge).sum();
        if retired.len() > BATCH / 4 || state.retired_bytes > state.quota / 4 {
            memory.pinned_bytes.fetch_add(mem::take(&mut state.retired_bytes), Relaxed);
            memory.pinned.lock().append(&mut retired);
        }
        state.patience = if cfg!(floodwall_loom) { 0 } else { records / 8 };
        if retired.capacity() > 4 * (BATCH + state.patience) {
            state.retired.append(&mut retired); // It had adopted the pinned items.
        } else {
            state.retired = retired;
        }
        if scratch.allocated_bytes() <= 4096 {
            scratch.reset();
            state.scratch = scratch;
        }
    }

    /// Frees the memory of an item that was never published. A box stays with its draft.
    ///
    /// # Safety
    ///
    /// The item must have been placed in this cache, and must not be used again unless boxed.
    pub(super) unsafe fn discard(&mut self, item: Item<'_>) {
        let (footprint, class) = item.placement(self.memory.items.geometry());
        match item.home() {
            Home::Box => self.refund(footprint.charge),
            // SAFETY: no reader has ever known its address.
            _ => unsafe { self.free(Unlinked { address: item.address(), class }) },
        }
    }

    /// # Safety
    ///
    /// The item must have no hazard on it, and no way to get one.
    #[inline(always)]
    unsafe fn free(&mut self, item: Unlinked) {
        let heap = &self.memory.items;
        mapped::write(item.address);
        if let Some(class) = item.class {
            return self.state.chunks.free(heap, class, item.address);
        }
        // SAFETY: the item is counted, and `Unlinked` stood for the cache's share.
        let counted = unsafe { Counted::from_address(item.address) };
        let charge = counted.item().footprint(heap.geometry()).charge;
        if counted.item().home() == Home::Box {
            self.refund(charge);
            self.state.dead.push(counted);
        } else {
            self.memory.pinned_bytes.fetch_add(charge, Relaxed);
            self.memory.release_run(counted);
        }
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
            bury(self.memory, state);
        }
    }
}

/// Lets go of a lane, and runs the user's code that was waiting for that. A panic in it has been
/// reported by the panic hook, and goes no further: this thread had nothing to do with that entry.
/// If this thread's [`Nesting`] forbids it, that code waits for the lane's next holder.
#[cold]
#[inline(never)]
fn bury(memory: &Memory, mut state: LatchGuard<'_, LaneState>) {
    let Some(_nested) = Nesting::deeper() else { return };
    let next = Vec::with_capacity(state.dead.len().min(2 * BATCH));
    let (dead, notices) = (mem::replace(&mut state.dead, next), mem::take(&mut state.notices));
    let (mut boxes, mut room) =
        (mem::take(&mut state.boxes), if state.used { state.allowance / 2 } else { 0 });
    drop(state);
    notices.into_iter().for_each(|notice| drop(panic::catch_unwind(AssertUnwindSafe(|| notice.deliver()))));
    boxes.clear();
    for object in dead {
        if let Ok(Some(empty)) = panic::catch_unwind(AssertUnwindSafe(|| object.release_box()))
            && let Some(left) = room.checked_sub(empty.layout().size())
            && boxes.len() < 2 * BATCH
        {
            room = left;
            boxes.push(empty);
        }
    }
    if !boxes.is_empty() {
        mem::swap(&mut memory.background_lane().state.boxes, &mut boxes);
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

/// A set of addresses, with false positives.
struct Filter([u64; 32]);

impl Filter {
    #[inline]
    fn bit(address: usize) -> (usize, u64) {
        let hash = (address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 53;
        (hash as usize / 64, 1 << (hash % 64))
    }

    fn of(items: &[Unlinked]) -> Self {
        let mut filter = Self([0; 32]);
        items.iter().map(|item| Self::bit(item.address)).for_each(|(word, bit)| filter.0[word] |= bit);
        filter
    }

    #[inline]
    fn may_contain(&self, address: usize) -> bool {
        let (word, bit) = Self::bit(address);
        self.0[word] & bit != 0
    }
}
