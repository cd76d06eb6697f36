//! Address space from the operating system.

use std::ops::{BitOr, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use memmap2::{MmapOptions, MmapRaw};

/// The size of a huge page. One touched byte makes all of it resident.
pub(crate) const EXTENT: usize = 2 << 20;

/// A huge page spans one page of 8-byte entries. With the larger pages of some ARM kernels that is 32 or 512 MiB,
/// and touching one extent would make far more resident than was charged.
pub(crate) fn has_huge_extents(page: usize) -> bool {
    cfg!(target_os = "linux") && page / 8 * page == EXTENT
}

pub(crate) fn page_size() -> usize {
    #[cfg(unix)]
    return rustix::param::page_size();
    #[cfg(not(unix))]
    return 4096;
}

/// What a release must know of huge pages. It stays empty in a region that is only released by whole extents.
#[derive(Debug, Default)]
struct Pages {
    /// Whether the kernel may make more, and so would fill a hole again.
    offering: bool,
    /// For each extent, whether it may be one.
    huge: Vec<bool>,
}

/// An anonymous mapping. Its pages become resident when they are first written.
#[derive(Debug)]
pub(crate) struct Region {
    map: MmapRaw,
    addresses: Range<usize>,
    pages: Mutex<Pages>,
}

impl Region {
    /// Maps `len` bytes that start at a multiple of `align`. With `huge`, all of them may become huge pages.
    pub(crate) fn map(len: usize, align: usize, huge: bool) -> io::Result<Self> {
        let padded = len + align.saturating_sub(page_size());
        let map = MmapRaw::from(MmapOptions::new().len(padded).no_reserve_swap().map_anon()?);
        let start = map.as_mut_ptr().expose_provenance().next_multiple_of(align);
        let region = Self { map, addresses: start..start + len, pages: Mutex::default() };
        region.advise(region.addresses(), huge); // Many hosts turn them on for everything.
        Ok(region)
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.addresses.clone()
    }

    /// Lets unused `extents` become huge pages, until anything in this region is released.
    pub(crate) fn offer_huge_pages(&self, extents: Range<usize>) {
        let mut pages = self.pages();
        self.advise(extents.clone(), true);
        pages.offering = true;
        self.mark(&mut pages, extents);
    }

    /// Whether a huge page has been offered since the last release.
    pub(crate) fn is_offering(&self) -> bool {
        self.pages().offering
    }

    /// Whether one ever has.
    pub(crate) fn has_offered(&self) -> bool {
        !self.pages().huge.is_empty()
    }

    /// Lets a region that was mapped with huge pages be released in smaller parts.
    pub(crate) fn forgo_huge_pages(&self) {
        self.advise(self.addresses(), false);
        self.mark(&mut self.pages(), self.addresses());
    }

    fn mark(&self, pages: &mut Pages, range: Range<usize>) {
        let extents = self.extents(&range);
        pages.huge.resize(pages.huge.len().max(extents.end), false);
        pages.huge[extents].fill(true);
    }

    /// Ends the offer of huge pages, and returns whether releasing `range` will split one.
    fn unmark(&self, range: &Range<usize>) -> bool {
        let (mut pages, extents) = (self.pages(), self.extents(range));
        if mem::take(&mut pages.offering) {
            self.advise(self.addresses(), false);
        }
        pages.huge.iter_mut().take(extents.end).skip(extents.start).map(mem::take).fold(false, BitOr::bitor)
    }

    /// The numbers of the extents that `range` touches.
    fn extents(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.addresses.start / EXTENT;
        range.start / EXTENT - first..range.end.div_ceil(EXTENT) - first
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A hint. A kernel without huge pages refuses it, and nothing is lost.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn advise(&self, range: Range<usize>, huge: bool) {
        #[cfg(target_os = "linux")]
        {
            let advice = if huge { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage };
            let _ = self.map.advise_range(advice, range.start - self.map.as_ptr().addr(), range.len());
        }
    }

    /// Gives the pages of `range` back to the operating system. They stay readable and writable,
    /// and their contents become unspecified. The call fails only on locked pages, which must stay.
    pub(crate) fn release(&self, range: Range<usize>) {
        assert!(self.addresses.start <= range.start && range.end <= self.addresses.end);
        #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
        let splits = self.unmark(&range);
        #[cfg(unix)]
        {
            use memmap2::UncheckedAdvice;
            let (offset, len) = (range.start - self.map.as_ptr().addr(), range.len());
            // SAFETY: this crate holds no reference into the mapping and releases only free ranges,
            // whose contents it promises nothing about.
            let advise = |advice| drop(unsafe { self.map.unchecked_advise_range(advice, offset, len) });
            // This splits a huge page at once. Otherwise the kernel would keep all of it until memory ran short.
            #[cfg(target_os = "linux")]
            if splits {
                advise(UncheckedAdvice::Free);
            }
            #[cfg(target_vendor = "apple")]
            advise(UncheckedAdvice::FreeReusable);
            #[cfg(not(target_vendor = "apple"))]
            advise(UncheckedAdvice::DontNeed);
        }
        #[cfg(windows)]
        {
            #[link(name = "kernel32")]
            unsafe extern "system" {
                fn DiscardVirtualMemory(address: *mut u8, size: usize) -> u32;
            }
            // SAFETY: the range is inside the mapping, which stays committed, and it is free.
            unsafe { DiscardVirtualMemory(self.map.as_mut_ptr().with_addr(range.start), range.len()) };
        }
    }
}
