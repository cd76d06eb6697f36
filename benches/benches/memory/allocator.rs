//! A global allocator that the environment chooses, so that one program can try the peers on both.

use clap::ValueEnum;
use mimalloc::MiMalloc;
use std::alloc::{GlobalAlloc, Layout, System};
use std::{ffi::CStr, sync::LazyLock};

/// A process that starts with this variable set uses mimalloc.
pub const USE_MIMALLOC: &CStr = c"FLOODWALL_BENCH_MIMALLOC";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Allocator {
    System,
    Mimalloc,
}

// `std::env` would allocate, and this runs inside the first allocation.
// SAFETY: the name is a C string, and nothing in this program changes its own environment.
static MIMALLOC: LazyLock<bool> = LazyLock::new(|| unsafe { !libc::getenv(USE_MIMALLOC.as_ptr()).is_null() });

struct Chosen;

#[global_allocator]
static CHOSEN: Chosen = Chosen;

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        unsafe fn $method(&self, $($argument: $type),*) -> $output {
            // SAFETY: the caller keeps this same method's contract.
            unsafe {
                if *MIMALLOC { MiMalloc.$method($($argument),*) } else { System.$method($($argument),*) }
            }
        }
    )*};
}

// SAFETY: `MIMALLOC` never changes, so every call in a process goes to the same sound allocator.
unsafe impl GlobalAlloc for Chosen {
    forward! {
        alloc(layout: Layout) -> *mut u8;
        alloc_zeroed(layout: Layout) -> *mut u8;
        realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8;
        dealloc(block: *mut u8, layout: Layout) -> ();
    }
}
