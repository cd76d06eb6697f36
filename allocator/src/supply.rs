//! Where free slabs come from, and how they go back to the operating system.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use crate::geometry::MAX_SLAB;
use crate::region::{EXTENT, Region, has_huge_extents};
use crate::{AllocError, Budget};

/// Slabs are numbered in address order within a region, and regions in the order of mapping.
pub(crate) type SlabId = u32;

/// Slabs that no class uses. They become resident, and are released, a *group* at a time: an
/// extent if all lie in huge pages, otherwise one slab. Low numbers go out first, so that high groups empty.
#[derive(Debug)]
pub(crate) struct Supply {
    slab_shift: u32,
    group: SlabId,
    /// Each region with the number of its first slab.
    regions: Vec<(SlabId, Region)>,
    /// Resident and charged.
    warm: BTreeSet<SlabId>,
    /// Released. Together with `untouched`, always whole groups.
    cold: BTreeSet<SlabId>,
    untouched: Range<SlabId>,
}

impl Supply {
    pub(crate) fn new(slab: usize, page: usize, huge_pages: bool) -> Self {
        let huge = huge_pages && slab == MAX_SLAB && has_huge_extents(page);
        Self {
            slab_shift: slab.ilog2(),
            group: if huge { (EXTENT / slab) as SlabId } else { 1 },
            regions: Vec::new(),
            warm: BTreeSet::new(),
            cold: BTreeSet::new(),
            untouched: 0..0,
        }
    }

    /// Makes sure that `bytes` of address space are mapped in all.
    pub(crate) fn reserve(&mut self, bytes: usize) -> io::Result<()> {
        let missing = bytes.saturating_sub(self.bytes(self.untouched.end as usize));
        if missing > 0 {
            let len = missing.next_multiple_of(self.group_bytes());
            let end = SlabId::try_from(self.untouched.end as usize + (len >> self.slab_shift));
            let end = end.map_err(|_| io::ErrorKind::OutOfMemory)?;
            let region = Region::map(len, self.group_bytes(), self.group > 1)?;
            self.regions.push((self.untouched.end, region));
            self.untouched.end = end;
        }
        Ok(())
    }

    pub(crate) fn forgo_huge_pages(&mut self) {
        if std::mem::replace(&mut self.group, 1) > 1 {
            self.regions.iter().for_each(|(_, region)| region.forgo_huge_pages());
        }
    }

    /// The warm bytes that probably share a huge page with slabs in use.
    pub(crate) fn padding(&self) -> usize {
        let is_offering = self.regions.iter().any(|(_, region)| region.is_offering());
        if is_offering { self.bytes(self.warm.len()).min(EXTENT) } else { 0 }
    }

    pub(crate) fn group(&self) -> SlabId {
        self.group
    }

    pub(crate) fn group_bytes(&self) -> usize {
        self.bytes(self.group as usize)
    }

    pub(crate) fn warm(&self) -> &BTreeSet<SlabId> {
        &self.warm
    }

    pub(crate) fn bytes(&self, slabs: usize) -> usize {
        slabs << self.slab_shift
    }

    pub(crate) fn address(&self, id: SlabId) -> usize {
        let (first, region) = self.region(id);
        region.addresses().start + self.bytes((id - first) as usize)
    }

    /// The slab that holds `address`, and the offset within it.
    #[inline]
    pub(crate) fn locate(&self, address: usize) -> Option<(SlabId, usize)> {
        let (first, region) =
            self.regions.iter().find(|(_, region)| region.addresses().contains(&address))?;
        let offset = address - region.addresses().start;
        Some((first + (offset >> self.slab_shift) as SlabId, offset & (self.bytes(1) - 1)))
    }

    pub(crate) fn take_warm(&mut self) -> Option<SlabId> {
        self.warm.pop_first()
    }

    /// Takes the warm slabs among `ids` out of the supply.
    pub(crate) fn withdraw(&mut self, ids: Range<SlabId>) {
        self.warm.extract_if(ids, |_| true).for_each(drop);
    }

    pub(crate) fn put(&mut self, id: SlabId) {
        self.warm.insert(id);
    }

    /// Charges the budget for one more warm group, or for an extent of single slabs.
    pub(crate) fn grow(&mut self, budget: &Budget) -> Result<(), AllocError> {
        if budget.available() < self.group_bytes() {
            return Err(AllocError::OverBudget);
        }
        if self.cold.is_empty() && self.untouched.is_empty() {
            let mapped = self.bytes(self.untouched.end as usize);
            self.reserve((2 * mapped).max(EXTENT)).map_err(AllocError::Map)?;
        }
        if self.group == 1 && self.grow_by_huge_page(budget) {
            return Ok(());
        } else if !budget.try_charge(self.group_bytes()) {
            return Err(AllocError::OverBudget);
        }
        for _ in 0..self.group {
            let id = self.cold.pop_first().or_else(|| self.untouched.next());
            self.warm.insert(id.expect("cold slabs come in whole groups"));
        }
        Ok(())
    }

    /// Takes the next untouched extent whole, if there is one and enough are in use for that to pay.
    fn grow_by_huge_page(&mut self, budget: &Budget) -> bool {
        let ids = self.untouched.start..self.untouched.start + (EXTENT >> self.slab_shift) as SlabId;
        if !self.cold.is_empty() || ids.end > self.untouched.end {
            return false;
        }
        let (start, region) = (self.address(ids.start), &self.region(ids.start).1);
        let is_whole = start.is_multiple_of(EXTENT) && start + EXTENT <= region.addresses().end;
        if !(is_whole && budget.try_charge_huge_pages(EXTENT, self.bytes(ids.start as usize))) {
            return false;
        }
        region.offer_huge_pages(start..start + EXTENT);
        self.untouched.start = ids.end;
        self.warm.extend(ids);
        true
    }

    /// Releases the highest group that is wholly warm, and returns its size.
    pub(crate) fn release(&mut self, budget: &Budget) -> Option<usize> {
        let whole = |&&first: &&SlabId| {
            first % self.group == 0
                && self.warm.range(first..first + self.group).count() == self.group as usize
        };
        let first = *self.warm.iter().rev().find(whole)?;
        let (start, bytes) = (self.address(first), self.group_bytes());
        self.region(first).1.release(start..start + bytes);
        self.withdraw(first..first + self.group);
        self.cold.extend(first..first + self.group);
        budget.refund(bytes);
        Some(bytes)
    }

    fn region(&self, id: SlabId) -> &(SlabId, Region) {
        self.regions.iter().rfind(|(first, _)| *first <= id).expect("slabs lie in regions")
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn huge_pages_are_used_only_where_one_is_an_extent() {
        let groups =
            [4 << 10, 16 << 10, 64 << 10].map(|page| Supply::new(MAX_SLAB, page, true).group_bytes());
        assert_eq!(groups, [EXTENT, MAX_SLAB, MAX_SLAB]);
    }
}
