//! An item's way out: retired in a batch, freed once no hazard is on it, and dropped outside all locks.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use floodwall_allocator::Class;

use super::{Lane, LaneState};
use crate::raw::counted::Counted;
use crate::raw::hazard;
use crate::raw::item::{Home, Item};
use crate::raw::latch::LatchGuard;
use crate::raw::memory::Memory;
use crate::raw::nesting::Nesting;
use crate::raw::notice::{Cause, Listener, Notice};
use crate::sync::mapped;

/// The fewest retired items that are worth a scan.
const BATCH: usize = if cfg!(floodwall_loom) { 1 } else { 64 };

/// An item that no index leads to any more, though it may still have readers.
pub(in crate::raw) struct Unlinked {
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

impl Lane<'_> {
    /// Frees the item at `address` once it has no readers.
    ///
    /// # Safety
    ///
    /// The item must have been published in this cache, and just been unlinked by the caller.
    #[inline]
    pub(in crate::raw) unsafe fn retire(&mut self, address: usize) {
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
    pub(in crate::raw) unsafe fn retire_placed(
        &mut self,
        address: usize,
        charge: usize,
        class: Option<Class>,
    ) {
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
    pub(in crate::raw) fn post(
        &mut self,
        listener: Listener,
        item: Item<'_>,
        cause: Cause,
        memory: &Arc<Memory>,
    ) {
        self.state.notices.extend(Notice::new(listener, item, cause, memory));
    }

    /// Takes the pinned items back, to see whether they still are.
    pub(in crate::raw) fn adopt_pinned(&mut self) {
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
    pub(in crate::raw) fn reclaim(&mut self) {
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
    pub(in crate::raw) unsafe fn discard(&mut self, item: Item<'_>) {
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
}

/// Lets go of a lane, and runs the user's code that was waiting for that. A panic in it has been
/// reported by the panic hook, and goes no further: this thread had nothing to do with that entry.
/// If this thread's [`Nesting`] forbids it, that code waits for the lane's next holder.
#[cold]
#[inline(never)]
pub(super) fn bury(memory: &Memory, mut state: LatchGuard<'_, LaneState>) {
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
