//! Address space from the operating system.

use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};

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
}

impl Region {
    /// Maps `len` bytes that start at a multiple of `align`.
    pub(crate) fn map(len: usize, align: usize) -> io::Result<Self> {
        let padded = len + align.saturating_sub(page_size());
        let map = MmapRaw::from(MmapOptions::new().len(padded).no_reserve_swap().map_anon()?);
        let start = map.as_mut_ptr().expose_provenance().next_multiple_of(align);
        let region = Self { map, addresses: start..start + len };
        region.use_huge_pages(false); // Many hosts turn them on for everything.
        Ok(region)
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.addresses.clone()
    }

    /// A hint. A kernel without huge pages refuses it, and nothing is lost.
    pub(crate) fn use_huge_pages(&self, huge: bool) {
        #[cfg(target_os = "linux")]
        let _ = self.map.advise(if huge { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage });
        #[cfg(not(target_os = "linux"))]
        let _ = (huge, &self.map);
    }

    /// Gives the pages of `range` back to the operating system. They stay readable and writable,
    /// and their contents become unspecified. The call fails only on locked pages, which must stay.
    pub(crate) fn release(&self, range: Range<usize>) {
        assert!(self.addresses.start <= range.start && range.end <= self.addresses.end);
        #[cfg(unix)]
        {
            #[cfg(target_vendor = "apple")]
            let advice = memmap2::UncheckedAdvice::FreeReusable;
            #[cfg(not(target_vendor = "apple"))]
            let advice = memmap2::UncheckedAdvice::DontNeed;
            let offset = range.start - self.map.as_ptr().addr();
            // SAFETY: this crate holds no reference into the mapping and releases only free ranges,
            // whose contents it promises nothing about.
            let _ = unsafe { self.map.unchecked_advise_range(advice, offset, range.len()) };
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
