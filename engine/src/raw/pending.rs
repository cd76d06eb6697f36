//! A draft on its way into memory, and from there into an index.

use std::mem::ManuallyDrop;

use super::draft::{BytesDraft, Draft, Shape, Value};
use super::guard::{Found, Ref};
use super::hazard::Hazard;
use super::header::Header;
use super::index::Index;
use super::item::{self, Footprint, Item};
use super::lane::{Lane, assert_addressable};
use super::memory::{Memory, Shortfall};
use super::probe::Known;

/// Where a write leaves its value, stored or not, for a load that is to return it.
pub(crate) type Loan<'m, 'l, D> = Option<&'l mut Option<Ref<'m, Value<D>>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Drafted,
    Placed(usize),
    Published,
}

/// A draft from before it has memory until it is published. If it never is, dropping this frees
/// what it had; the dropper must hold no lock.
pub(crate) struct Pending<'m, 'l, D: Draft> {
    index: &'m Index,
    draft: ManuallyDrop<D>,
    loan: Loan<'m, 'l, D>,
    stage: Stage,
    shape: Shape,
    pub(crate) hash: u64,
    pub(crate) footprint: Footprint,
}

impl<'m, 'l, D: Draft> Pending<'m, 'l, D> {
    /// `hash` is the index's hash of the key.
    #[inline(always)]
    pub(crate) fn new(index: &'m Index, draft: D, hash: u64, loan: Loan<'m, 'l, D>) -> Self {
        assert!(index.holds::<D::Layout>());
        let (footprint, shape) = draft.plan(index.memory.items.geometry());
        Self { index, draft: ManuallyDrop::new(draft), loan, stage: Stage::Drafted, shape, hash, footprint }
    }

    #[inline(always)]
    pub(super) fn is_for(&self, index: &Index) -> bool {
        std::ptr::eq(self.index, index)
    }

    #[inline(always)]
    pub(crate) fn probe(&self) -> Known<'_, D::Layout> {
        assert!(self.stage != Stage::Published);
        Known(self.draft.key(), self.hash)
    }

    /// The flags of the item's header.
    #[inline(always)]
    pub(crate) fn header(&self) -> Header {
        self.draft.header()
    }

    /// The item, which must have been placed.
    #[inline(always)]
    pub(crate) fn item(&self) -> Item<'_> {
        let Stage::Placed(address) = self.stage else { unreachable!("the item is not placed") };
        // SAFETY: it stays ours until `&mut self` publishes it or takes it back.
        unsafe { Item::at(address) }
    }

    /// Takes a lane, and gives the item memory unless it has some, as a run must. What `saved` holds was charged
    /// to the budget earlier.
    #[inline(always)]
    pub(crate) fn place(&mut self, saved: &mut usize) -> Result<Lane<'m>, Shortfall> {
        let mut lane = self.index.memory.lane();
        match (self.stage, self.shape, self.draft.bytes()) {
            (Stage::Drafted, Shape::Chunk(class), Some(&BytesDraft { key, value, form })) => {
                let chunk = assert_addressable(lane.allocate(class)?);
                // SAFETY: the chunk is ours, and of the class that was planned for these bytes.
                unsafe {
                    item::write_bytes(
                        chunk,
                        form.header().small(self.index.owner as usize, key.len(), value.len()),
                        form,
                        key,
                        value,
                    )
                };
                self.stage = Stage::Placed(chunk);
            }
            (Stage::Drafted, Shape::Boxed(address), None) => {
                assert_addressable(address);
                lane.charge(self.footprint.charge, saved)?;
                self.stage = Stage::Placed(address);
            }
            _ => {}
        }
        Ok(lane)
    }

    #[inline(always)]
    pub(crate) fn is_run(&self) -> bool {
        matches!(self.shape, Shape::Run)
    }

    /// Gives a run its memory unless it has some. That takes no lane, since a long copy must not hold
    /// others up. Returns `false` if the writer of a blank value failed.
    pub(crate) fn place_run(&mut self, saved: &mut usize) -> Result<bool, Shortfall> {
        if !self.is_run() || self.stage != Stage::Drafted {
            return Ok(true);
        }
        let (bytes, blank_len) = (self.footprint.charge, self.draft.blank().map(|(len, _)| len));
        let &BytesDraft { key, value, form } = self.draft.bytes().expect("runs hold bytes");
        let run = self.index.memory.items.allocate_run(bytes, saved);
        let run = run.map_err(|error| Shortfall::from(error, bytes, Shortfall::Bytes(bytes)))?;
        let header = form.header().large(key.len(), blank_len.unwrap_or(value.len()));
        // SAFETY: the run is ours, and of the size that was planned for these bytes.
        let address = unsafe {
            let address = assert_addressable(item::write_prefix(run, None, self.hash));
            item::write_bytes(address, header, form, key, value);
            address
        };
        self.stage = Stage::Placed(address);
        let start = std::ptr::with_exposed_provenance_mut::<u8>(address + header.len() + key.len());
        let Some((len, fill)) = self.draft.blank() else { return Ok(true) };
        // SAFETY: the value lies there, and nobody else knows its address. The zeros hide what
        // another tenant left.
        let value = unsafe {
            start.write_bytes(0, len);
            std::slice::from_raw_parts_mut(start, len)
        };
        Ok(fill(value))
    }

    /// Gives back a chunk before a wait, since compaction could not move it meanwhile.
    #[inline(always)]
    pub(crate) fn pause(&mut self, lane: &mut Lane<'_>) {
        if let (Shape::Chunk(_), Stage::Placed(address)) = (self.shape, self.stage) {
            self.stage = Stage::Drafted;
            // SAFETY: we placed the item, did not publish it, and have now forgotten it.
            unsafe { lane.discard(Item::at(address)) };
        }
    }

    /// Hands the placed item over to an index.
    #[inline(always)]
    pub(super) fn publish(&mut self) -> usize {
        let address = self.item().address();
        self.stage = Stage::Published;
        if let Some(loan) = self.loan.take() {
            // SAFETY: the item has the draft's layout, and has its hazard before anyone can unlink it.
            let found = unsafe {
                Found::<D::Layout>::new(Item::at(address), Hazard::new(address), &self.index.memory)
            };
            *loan = found.into_ref(false);
        }
        address
    }

    /// Ends the write. A loan that publishing has not met gets a value of its own.
    #[inline(always)]
    pub(crate) fn conclude(&mut self) {
        // Publishing takes the loan, so the draft is still ours.
        if let Some(loan) = self.loan.take() {
            *loan = self.draft.to_value().map(Ref::from);
        }
    }
}

impl<D: Draft> Drop for Pending<'_, '_, D> {
    /// It is small enough to be inlined while unwinding too, so a write keeps the fields in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon(memory: &Memory, address: usize) {
            // SAFETY: we placed the item, and did not publish it.
            unsafe { memory.lane().discard(Item::at(address)) };
        }
        if let Stage::Placed(address) = self.stage {
            abandon(&self.index.memory, address);
        }
        if self.stage != Stage::Published {
            // SAFETY: the draft still owns its box, if it has one, and is not used again.
            drop(unsafe { ManuallyDrop::take(&mut self.draft) });
        }
    }
}
