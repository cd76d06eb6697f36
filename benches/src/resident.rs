//! The process's resident memory, as Linux reports it.

use crate::crew::Crew;
use anyhow::{Context, Result};
use std::{fs, hint::black_box};

/// The resident memory of the program before it has a cache.
///
/// Code, stacks and the buffer of values are made resident before it is read, so they never show as growth.
/// The stack of a thread that a cache starts for itself does count.
#[derive(Debug)]
pub struct Baseline(usize);

impl Baseline {
    /// Reads the baseline, and has the kernel forget any earlier peak.
    pub fn take(crew: &Crew) -> Result<Self> {
        black_box(crate::entry::value(0));
        crew.run(crew.threads(), |_| touch_thread());
        touch_thread();
        touch_code()?;
        fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak of resident memory")?;
        status("VmRSS:").map(Self)
    }

    /// The bytes that the process has grown by.
    pub fn growth(&self) -> Result<usize> {
        Ok(status("VmRSS:")?.saturating_sub(self.0))
    }

    /// The most that the process has grown by at any moment: the kernel's own high-water mark.
    pub fn peak_growth(&self) -> Result<usize> {
        Ok(status("VmHWM:")?.saturating_sub(self.0))
    }
}

fn status(field: &str) -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status").context("measuring memory needs Linux's /proc")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.with_context(|| format!("no {field} in /proc/self/status"))?.trim().parse::<usize>()? * 1024)
}

/// Makes this thread's stack resident, and has the allocator set the thread up.
#[inline(never)]
fn touch_thread() {
    black_box((&mut [1u8; 128 << 10], Box::new(1u8)));
}

/// Makes the program and its libraries resident.
#[allow(unsafe_code)]
fn touch_code() -> Result<()> {
    for mapping in fs::read_to_string("/proc/self/maps")?.lines() {
        let mut fields = mapping.split([' ', '-']);
        let (Some(start), Some(end), Some(access)) = (fields.next(), fields.next(), fields.next()) else {
            continue;
        };
        if access.starts_with('r') && mapping.contains('/') {
            let (start, end) = (usize::from_str_radix(start, 16)?, usize::from_str_radix(end, 16)?);
            // SAFETY: this advice only maps in pages that a read would; it changes no memory.
            #[cfg(target_os = "linux")]
            if unsafe { libc::madvise(start as _, end - start, libc::MADV_POPULATE_READ) } != 0 {
                return Err(std::io::Error::last_os_error()).context(format!("cannot map in {mapping}"));
            }
        }
    }
    Ok(())
}
