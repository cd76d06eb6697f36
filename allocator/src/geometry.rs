//! The size of slabs, and the size classes that they are cut into.

use std::num::NonZero;

use crate::region::page_size;

const MIN_SLAB: usize = 4 << 10;
pub(crate) const MAX_SLAB: usize = 64 << 10;
const MIN_CHUNK: usize = 16;
/// Above a third of the largest slab, whole pages waste less than half a slab does.
const MAX_CHUNK: usize = 22 << 10;
const CLASSES_PER_DOUBLING: usize = 16;

/// A size class: its size above a byte of its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(NonZero<u32>);

impl Class {
    fn new(index: usize, size: usize) -> Self {
        Self(NonZero::new((size << 8 | index) as u32).expect("chunks have a size"))
    }

    /// The size of this class's chunks.
    #[inline]
    pub fn size(self) -> usize {
        (self.0.get() >> 8) as usize
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        (self.0.get() as u8).into()
    }
}

/// How a heap divides its memory. It is fixed for the heap's life.
#[derive(Debug)]
pub struct Geometry {
    slab: usize,
    page: usize,
    classes: Box<[Class]>,
    /// The smallest class that fits each multiple of 8.
    by_size: Box<[Class]>,
}

impl Geometry {
    /// The geometry for a budget, with chunks aligned to `align`, a power of two from 8 to 64.
    ///
    /// Slabs are about 4√budget bytes. That balances the two kinds of waste: each class has a
    /// partly filled slab, and each slab has a remainder and a record.
    pub fn new(budget: usize, align: usize) -> Self {
        assert!(align.is_power_of_two() && (8..=64).contains(&align), "unsupported alignment {align}");
        let page = page_size();
        let slab = (3 * budget.isqrt()).next_power_of_two().clamp(MIN_SLAB, MAX_SLAB).max(page);

        let (mut classes, mut by_size) = (Vec::new(), Vec::new());
        let mut nominal = MIN_CHUNK.max(align);
        while nominal <= (slab / 2).min(MAX_CHUNK) {
            // The same number of chunks, stretched over the slab's remainder.
            let size = slab / (slab / nominal) / align * align;
            if size > MAX_CHUNK {
                break;
            }
            let class = Class::new(classes.len(), size);
            classes.push(class);
            by_size.resize(size / 8 + 1, class);
            let step = ((1 << size.ilog2()) / CLASSES_PER_DOUBLING).max(align);
            nominal = (size + 1).next_multiple_of(step);
        }
        Self { slab, page, classes: classes.into(), by_size: by_size.into() }
    }

    /// The size of a slab.
    pub fn slab(&self) -> usize {
        self.slab
    }

    /// The class that serves `size`, or `None` if that takes a run of pages.
    #[inline]
    pub fn class(&self, size: usize) -> Option<Class> {
        self.by_size.get(size.wrapping_add(7) / 8).copied()
    }

    /// The bytes that an allocation of `size` really takes.
    #[inline]
    pub fn rounded(&self, size: usize) -> usize {
        self.class(size).map_or_else(|| self.pages(size), Class::size)
    }

    /// The bytes that a full heap of `budget` bytes loses to partly filled slabs and slab records.
    pub fn overhead(&self, budget: usize) -> usize {
        self.classes.len() * self.slab / 2 + budget / self.slab * crate::slabs::RECORD_BYTES
    }

    #[inline]
    pub(crate) fn pages(&self, size: usize) -> usize {
        (size + self.page - 1) & !(self.page - 1)
    }

    pub(crate) fn classes(&self) -> &[Class] {
        &self.classes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_smallest_aligned_class_that_fits() {
        for (budget, align) in [(1 << 20, 8), (16 << 20, 8), (1 << 30, 8), (1 << 30, 64)] {
            let geometry = Geometry::new(budget, align);
            for size in 1..=geometry.slab() {
                let smallest = geometry.classes().iter().find(|class| class.size() >= size);
                assert_eq!(geometry.class(size).as_ref(), smallest);
                assert!(geometry.rounded(size) >= size && geometry.rounded(size).is_multiple_of(align));
            }
        }
    }

    #[test]
    fn small_sizes_lose_at_most_a_tenth_to_rounding() {
        let geometry = Geometry::new(1 << 30, 8);
        assert!((80..4096).all(|size| geometry.rounded(size) * 10 <= size * 11));
    }
}
