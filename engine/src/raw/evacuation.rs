//! Moving what is in a slab, so that the slab can be freed.
//!
//! Once a slab is closed and every lane has been swept, each of its allocated chunks has been
//! completely written, and none is written again until the evacuation ends. So a chunk can be read
//! for its owner and its key even if it is freed meanwhile. Whether it is still in use is settled
//! under that owner's lock, by looking for its address in the table.

use floodwall_allocator::{Goal, Heap};

use super::item::Item;
use super::memory::Memory;
use super::prefetch;
use super::shard::Locked;
use super::table::Table;

/// One of a cache's two heaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Items,
    Tables,
}

/// What was in a chunk. It may have been unlinked since.
#[derive(Clone, Copy)]
pub(crate) enum Occupant<'a> {
    Item(Item<'a>),
    /// A table, and a hash that its shard covers.
    Table {
        address: usize,
        hash: u64,
    },
}

/// What came of an attempt to move an occupant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Move {
    Done,
    /// Its shard does not have it any more.
    Absent,
    /// There is no chunk to be had without more memory.
    NoRoom,
}

/// An evacuation in progress. It must be used with the memory that began it.
pub(crate) struct Evacuation {
    contents: Contents,
    slabs: floodwall_allocator::Evacuation,
    /// The chunks of one slab that have not been handed out, and their size.
    chunks: Vec<usize>,
    chunk_size: usize,
}

impl Memory {
    pub(crate) fn heap(&self, contents: Contents) -> &Heap {
        match contents {
            Contents::Items => &self.items,
            Contents::Tables => &self.tables,
        }
    }
}

impl Evacuation {
    /// Closes the slabs that are best emptied for `goal`. The caller holds the compactor's lock.
    pub(crate) fn begin(memory: &Memory, contents: Contents, goal: Goal, pins: &[usize]) -> Option<Self> {
        let slabs = memory.heap(contents).begin_evacuation(goal, pins)?;
        memory.sweep(|lane| lane.flush_closed());
        Some(Self { contents, slabs, chunks: Vec::new(), chunk_size: 0 })
    }

    /// The next chunks, with the ids of their tenants: about `bytes` of them, but at least one and
    /// at most `most`. Also returns their size, or `None` when all have been handed out.
    pub(crate) fn next(
        &mut self,
        memory: &Memory,
        bytes: usize,
        most: usize,
    ) -> Option<(usize, impl Iterator<Item = (usize, Occupant<'_>)>)> {
        while self.chunks.is_empty() {
            self.chunk_size =
                memory.heap(self.contents).list_chunks(&mut self.slabs, &mut self.chunks)?.size();
        }
        let (contents, size) = (self.contents, self.chunk_size);
        let first = self.chunks.len().saturating_sub((bytes / size).clamp(1, most));
        self.chunks[first..].iter().copied().for_each(prefetch);
        // SAFETY: see the module's comment. The borrow of `self` keeps the evacuation from ending.
        let read = move |address| unsafe {
            match contents {
                Contents::Items => (Item::at(address).header().owner(), Occupant::Item(Item::at(address))),
                Contents::Tables => {
                    let owner = Table::owner(address);
                    (owner as u32 as usize, Occupant::Table { address, hash: owner >> 32 << 32 })
                }
            }
        };
        Some((size, self.chunks.drain(first..).map(read)))
    }

    /// Reopens the slabs, and returns whether they are all free.
    pub(crate) fn end(self, memory: &Memory) -> bool {
        let heap = memory.heap(self.contents);
        memory.sweep(|lane| lane.reclaim());
        let emptied = heap.is_evacuated(&self.slabs);
        heap.end_evacuation(self.slabs);
        emptied
    }
}

impl Locked<'_, '_> {
    /// Copies a small item, whose key has `hash`, to another chunk.
    pub(crate) fn move_item(&mut self, item: Item<'_>, hash: u64) -> Move {
        let Some(slot) = self.shard.table.slot_of(item.address(), hash) else { return Move::Absent };
        let class = item.placement(self.geometry()).1.expect("only small items move");
        let Some(chunk) = self.lane.allocate_resident(class) else { return Move::NoRoom };
        // SAFETY: the chunk is ours and of the item's class. The item is linked, so it is valid,
        // until the store unlinks it.
        unsafe {
            item.copy_to(chunk, item.header());
            slot.store(chunk, slot.load().state());
            self.lane.retire(item.address());
        }
        Move::Done
    }
}
