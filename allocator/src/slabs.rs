//! Which chunks of which slabs are in use.
//!
//! Each class files its partly filled slabs in bins by fullness. Chunks go out from the fullest
//! slab, so the emptiest ones tend to drain by themselves, and cost least to evacuate if not.

use std::ops::Range;

use crate::supply::{SlabId, Supply};
use crate::{AllocError, Budget, Class, Geometry, Shortage};

const BINS: usize = 8;
const NONE: SlabId = SlabId::MAX;

/// What a slab's record costs beside its bitmap, with the slack of a vector and of `malloc`.
pub(crate) const RECORD_BYTES: usize = 2 * size_of::<Slab>() + 16;

/// A slab that a class uses. `used + (bits set in free) == chunks`.
#[derive(Debug)]
pub(crate) struct Slab {
    pub(crate) class: Class,
    pub(crate) used: u16,
    pub(crate) chunks: u16,
    previous: SlabId,
    next: SlabId,
    free: Box<[u64]>,
}

impl Slab {
    fn new(class: Class, chunks: usize) -> Self {
        let word = |first: usize| u64::MAX >> 64usize.saturating_sub(chunks - first);
        let free = (0..chunks).step_by(64).map(word).collect();
        Self { class, used: 0, chunks: chunks as u16, previous: NONE, next: NONE, free }
    }

    fn bin(&self) -> Option<usize> {
        self.bin_at(self.used)
    }

    /// Full slabs are in no bin.
    fn bin_at(&self, used: u16) -> Option<usize> {
        (used < self.chunks).then(|| (u32::from(used) * BINS as u32 / u32::from(self.chunks)) as usize)
    }

    fn record_bytes(&self) -> usize {
        RECORD_BYTES + size_of_val(&*self.free)
    }

    pub(crate) fn holes(&self) -> usize {
        (self.chunks - self.used).into()
    }

    /// The offsets of the chunks that are `free`, or of those that are not.
    pub(crate) fn offsets(&self, free: bool) -> impl Iterator<Item = usize> {
        let wanted = move |&chunk: &usize| self.free[chunk / 64] >> (chunk % 64) & 1 == u64::from(free);
        (0..self.chunks.into()).filter(wanted).map(|chunk| chunk * self.class.size())
    }
}

/// The open slabs of one class.
#[derive(Clone, Debug)]
pub(crate) struct Shelf {
    bins: [SlabId; BINS],
    /// The free chunks of the slabs in `bins`.
    pub(crate) holes: usize,
}

/// The slabs of one heap.
#[derive(Debug)]
pub(crate) struct Slabs {
    pub(crate) supply: Supply,
    pub(crate) records: Vec<Option<Slab>>,
    pub(crate) shelves: Box<[Shelf]>,
    /// Slabs under evacuation. They are on no shelf and not in the supply.
    pub(crate) closed: Range<SlabId>,
    /// Slabs with a record, the bytes of their records, and the bytes of their chunks in use.
    pub(crate) count: usize,
    pub(crate) record_bytes: usize,
    pub(crate) used_bytes: usize,
}

impl Slabs {
    pub(crate) fn new(geometry: &Geometry, huge_pages: bool) -> Self {
        Self {
            supply: Supply::new(geometry.slab(), geometry.pages(1), huge_pages),
            records: Vec::new(),
            shelves: vec![Shelf { bins: [NONE; BINS], holes: 0 }; geometry.classes().len()].into(),
            closed: 0..0,
            count: 0,
            record_bytes: 0,
            used_bytes: 0,
        }
    }

    /// Moves up to `wanted` chunks to `out`, from slabs that `class` already has.
    pub(crate) fn take(&mut self, class: Class, mut wanted: usize, out: &mut Vec<usize>) {
        while wanted > 0 {
            let Some(&id) = self.shelves[class.index()].bins.iter().rfind(|&&id| id != NONE) else { return };
            self.unshelve(id);
            let base = self.supply.address(id);
            let slab = self.slab_mut(id);
            let taken = wanted.min(slab.holes());
            let mut word = 0;
            for _ in 0..taken {
                while slab.free[word] == 0 {
                    word += 1;
                }
                out.push(base + (word * 64 + slab.free[word].trailing_zeros() as usize) * class.size());
                slab.free[word] &= slab.free[word] - 1;
            }
            slab.used += taken as u16;
            self.used_bytes += taken * class.size();
            wanted -= taken;
            self.shelve(id);
        }
    }

    /// Gives `class` a free slab. Unless `grow`, only a warm one will do.
    pub(crate) fn add(&mut self, class: Class, grow: bool, budget: &Budget) -> Result<(), AllocError> {
        if grow && self.supply.warm().is_empty() {
            self.supply.grow(budget)?;
        }
        let id = self.supply.take_warm().ok_or(AllocError::OverBudget)?;
        let slab = Slab::new(class, self.supply.bytes(1) / class.size());
        budget.overdraw(slab.record_bytes());
        self.record_bytes += slab.record_bytes();
        self.count += 1;
        if self.records.len() <= id as usize {
            self.records.resize_with(id as usize + 1, || None);
        }
        self.records[id as usize] = Some(slab);
        self.shelve(id);
        if grow && self.is_short(budget) {
            budget.report(Shortage::Slabs);
        }
        Ok(())
    }

    /// Whether the next few classes to need a slab might not get one.
    fn is_short(&self, budget: &Budget) -> bool {
        self.supply.warm().len() < 2 && budget.available() < self.supply.group_bytes()
    }

    /// Takes back a chunk.
    pub(crate) fn put(&mut self, address: usize, budget: &Budget) {
        let (id, offset) = self.supply.locate(address).expect("the chunk is from this heap");
        let (open, slab) = (!self.closed.contains(&id), self.slab_mut(id));
        let (class, stays) = (slab.class, slab.used > 1 && slab.bin_at(slab.used - 1) == slab.bin());
        let chunk = (offset as u32 / class.size() as u32) as usize;
        let (word, bit) = (&mut slab.free[chunk / 64], 1 << (chunk % 64));
        assert!(*word & bit == 0, "a chunk was freed twice");
        *word |= bit;
        self.used_bytes -= class.size();
        if open && !stays {
            self.unshelve(id);
            self.slab_mut(id).used -= 1;
            self.reopen(id, budget);
        } else {
            self.slab_mut(id).used -= 1;
            self.shelves[class.index()].holes += usize::from(open);
        }
    }

    /// Files a slab that is on no shelf: in the supply if it is empty, otherwise with its class.
    pub(crate) fn reopen(&mut self, id: SlabId, budget: &Budget) {
        if self.slab(id).is_some_and(|slab| slab.used > 0) {
            return self.shelve(id);
        }
        if let Some(slab) = self.records.get_mut(id as usize).and_then(Option::take) {
            budget.refund(slab.record_bytes());
            self.record_bytes -= slab.record_bytes();
            self.count -= 1;
        }
        self.supply.put(id);
    }

    pub(crate) fn slab(&self, id: SlabId) -> Option<&Slab> {
        self.records.get(id as usize)?.as_ref()
    }

    /// The partly filled slabs of a class, roughly the emptiest first.
    pub(crate) fn emptiest<'a>(&'a self, shelf: &'a Shelf) -> impl Iterator<Item = (SlabId, &'a Slab)> {
        let entry = |id| Some((id, self.slab(id)?));
        shelf
            .bins
            .iter()
            .flat_map(move |&head| std::iter::successors(entry(head), move |(_, slab)| entry(slab.next)))
    }

    fn shelve(&mut self, id: SlabId) {
        let slab = self.slab_mut(id);
        let (Some(bin), class, holes) = (slab.bin(), slab.class, slab.holes()) else { return };
        let shelf = &mut self.shelves[class.index()];
        shelf.holes += holes;
        let next = std::mem::replace(&mut shelf.bins[bin], id);
        let slab = self.slab_mut(id);
        (slab.previous, slab.next) = (NONE, next);
        if next != NONE {
            self.slab_mut(next).previous = id;
        }
    }

    pub(crate) fn unshelve(&mut self, id: SlabId) {
        let slab = self.slab_mut(id);
        let (Some(bin), class, holes) = (slab.bin(), slab.class, slab.holes()) else { return };
        let (previous, next) = (slab.previous, slab.next);
        self.shelves[class.index()].holes -= holes;
        match previous {
            NONE => self.shelves[class.index()].bins[bin] = next,
            _ => self.slab_mut(previous).next = next,
        }
        if next != NONE {
            self.slab_mut(next).previous = previous;
        }
    }

    fn slab_mut(&mut self, id: SlabId) -> &mut Slab {
        self.records[id as usize].as_mut().expect("the slab belongs to a class")
    }
}
