//! Address space from the operating system.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(target_os = "linux")]
use memmap2::Advice;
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

/// An anonymous mapping. Its pages become resident when they are first written.
#[derive(Debug)]
pub(crate) struct Region {
    map: MmapRaw,
    addresses: Range<usize>,
    /// Whether it has ever been given a huge page. The lock under which ranges change hands orders this.
    has_huge_pages: AtomicBool,
}

impl Region {
    /// Maps `len` bytes that start at a multiple of `align`.
    pub(crate) fn map(len: usize, align: usize) -> io::Result<Self> {
        let padded = len + align.saturating_sub(page_size());
        let map = MmapRaw::from(MmapOptions::new().len(padded).no_reserve_swap().map_anon()?);
        let start = map.as_mut_ptr().expose_provenance().next_multiple_of(align);
        let region = Self { map, addresses: start..start + len, has_huge_pages: false.into() };
        region.use_huge_pages(false); // Many hosts turn them on for everything.
        Ok(region)
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.addresses.clone()
    }

    /// A hint. A kernel without huge pages refuses it, and nothing is lost.
    pub(crate) fn use_huge_pages(&self, huge: bool) {
        self.has_huge_pages.fetch_or(huge, Relaxed);
        #[cfg(target_os = "linux")]
        let _ = self.map.advise(if huge { Advice::HugePage } else { Advice::NoHugePage });
        #[cfg(not(target_os = "linux"))]
        let _ = (huge, &self.map);
    }

    /// Makes the unused extent at `start` resident as one huge page, if the kernel has one. It does so only
    /// this once: what is released later stays released.
    pub(crate) fn fault_in_huge_page(&self, start: usize) {
        self.has_huge_pages.store(true, Relaxed);
        #[cfg(target_os = "linux")]
        for (advice, len) in
            [(Advice::HugePage, EXTENT), (Advice::PopulateWrite, 1), (Advice::NoHugePage, EXTENT)]
        {
            let _ = self.map.advise_range(advice, start - self.map.as_ptr().addr(), len);
        }
        let _ = start;
    }

    /// Gives the pages of `range` back to the operating system. They stay readable and writable,
    /// and their contents become unspecified. The call fails only on locked pages, which must stay.
    pub(crate) fn release(&self, range: Range<usize>) {
        assert!(self.addresses.start <= range.start && range.end <= self.addresses.end);
        #[cfg(unix)]
        {
            use memmap2::UncheckedAdvice;
            let (offset, len) = (range.start - self.map.as_ptr().addr(), range.len());
            // SAFETY: this crate holds no reference into the mapping and releases only free ranges,
            // whose contents it promises nothing about.
            let advise = |advice| drop(unsafe { self.map.unchecked_advise_range(advice, offset, len) });
            // This splits a huge page at once. Otherwise the kernel would keep all of it until memory ran short.
            if self.has_huge_pages.load(Relaxed) && !(range.start | len).is_multiple_of(EXTENT) {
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
