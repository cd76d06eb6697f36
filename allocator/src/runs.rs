//! Runs of whole pages, for what is too large for a slab.
//!
//! Address space is plentiful, so a run never has to move: when no warm range fits, warm pages are
//! released wherever they lie, and the budget that they held pays for a cold range.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::Budget;
use crate::region::{EXTENT, Region};

/// The least that is mapped at once.
const MIN_REGION: usize = 1 << 20;

/// Free ranges, merged with their neighbours.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    end_by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl Ranges {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn insert(&mut self, mut range: Range<usize>) {
        if let Some((&start, &end)) = self.end_by_start.range(..range.end).next_back() {
            assert!(end <= range.start, "a run was freed twice");
            if end == range.start {
                range.start = self.remove(start).start;
            }
        }
        if self.end_by_start.contains_key(&range.end) {
            range.end = self.remove(range.end).end;
        }
        self.add(range);
    }

    /// Takes `len` bytes from the smallest range that has them.
    pub(crate) fn take_best_fit(&mut self, len: usize) -> Option<usize> {
        let &(_, start) = self.by_len.range((len, 0)..).next()?;
        Some(self.take_from(start, len).start)
    }

    /// Takes up to `most` bytes from the smallest range, which is the least likely to fit anything.
    pub(crate) fn take_scrap(&mut self, most: usize) -> Option<Range<usize>> {
        let &(len, start) = self.by_len.first()?;
        Some(self.take_from(start, len.min(most)))
    }

    /// Takes `len` bytes of whole extents out of a range that surely has them, if `pay` agrees.
    fn take_extents(&mut self, len: usize, pay: impl FnOnce() -> bool) -> Option<usize> {
        let &(_, start) = self.by_len.range((len + EXTENT, 0)..).next().filter(|_| pay())?;
        let aligned = start.next_multiple_of(EXTENT);
        self.take_from(start, aligned + len - start);
        if start < aligned {
            self.add(start..aligned);
        }
        Some(aligned)
    }

    fn take_from(&mut self, start: usize, len: usize) -> Range<usize> {
        let end = self.remove(start).end;
        if start + len < end {
            self.add(start + len..end);
        }
        start..start + len
    }

    fn add(&mut self, range: Range<usize>) {
        self.bytes += range.len();
        self.by_len.insert((range.len(), range.start));
        self.end_by_start.insert(range.start, range.end);
    }

    fn remove(&mut self, start: usize) -> Range<usize> {
        let range = start..self.end_by_start.remove(&start).expect("the range is listed");
        self.bytes -= range.len();
        self.by_len.remove(&(range.len(), start));
        range
    }
}

/// The runs of one heap.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    regions: Vec<Arc<Region>>,
    mapped: usize,
    /// Free, resident and charged.
    pub(crate) warm: Ranges,
    pub(crate) cold: Ranges,
    pub(crate) used_bytes: usize,
}

impl Runs {
    /// Makes sure that `bytes` of address space are mapped in all. `page` is the size of a page.
    pub(crate) fn reserve(&mut self, bytes: usize, page: usize) -> io::Result<()> {
        if bytes > self.mapped {
            // A last page that is never used keeps ranges from merging across regions.
            let len = (bytes - self.mapped).next_multiple_of(page);
            let region = Region::map(len + page, page, false)?;
            self.cold.insert(region.addresses().start..region.addresses().start + len);
            self.regions.push(Arc::new(region));
            self.mapped += len;
        }
        Ok(())
    }

    /// Takes `len` bytes that are charged, out of new huge pages if none are warm and memory is plentiful.
    pub(crate) fn take_warm(&mut self, len: usize, budget: &Budget) -> Option<usize> {
        self.warm.take_best_fit(len).or_else(|| {
            let bytes = len.next_multiple_of(EXTENT);
            let start =
                self.cold.take_extents(bytes, || budget.try_charge_huge_pages(bytes, self.used_bytes))?;
            self.region(start).offer_huge_pages(start..start + bytes);
            self.warm.insert(start..start + bytes);
            self.warm.take_best_fit(len)
        })
    }

    /// The warm bytes that are kept for sharing huge pages with runs in use: the last page's, and `scraps`.
    pub(crate) fn padding(&self, scraps: usize) -> usize {
        let has_huge_pages = self.regions.iter().any(|region| region.has_offered());
        if has_huge_pages { self.warm.bytes().min(EXTENT.min(2 * self.used_bytes) + scraps) } else { 0 }
    }

    pub(crate) fn take_cold(&mut self, len: usize, page: usize) -> io::Result<usize> {
        loop {
            if let Some(start) = self.cold.take_best_fit(len) {
                return Ok(start);
            }
            self.reserve(self.mapped + len.max(self.mapped / 2).max(MIN_REGION), page)?;
        }
    }

    pub(crate) fn region(&self, address: usize) -> Arc<Region> {
        let region = self.regions.iter().find(|region| region.addresses().contains(&address));
        Arc::clone(region.expect("the run is from this heap"))
    }
}
