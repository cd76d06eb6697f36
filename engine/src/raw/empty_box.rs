//! Memory from the program's allocator.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr;

/// An allocation with nothing in it. Dropping it frees that.
pub(super) struct EmptyBox {
    base: usize,
    layout: Layout,
}

impl EmptyBox {
    #[inline]
    pub(super) fn new(layout: Layout) -> Self {
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty.
        let base = unsafe { alloc::alloc(layout) };
        if base.is_null() {
            alloc::handle_alloc_error(layout)
        } else {
            Self { base: base.expose_provenance(), layout }
        }
    }

    /// # Safety
    ///
    /// `base` must have come from `into_base` on a box of this layout, and the caller must give it up.
    #[inline]
    pub(super) unsafe fn from_base(base: usize, layout: Layout) -> Self {
        Self { base, layout }
    }

    #[inline]
    pub(super) fn into_base(self) -> usize {
        ManuallyDrop::new(self).base
    }

    #[inline]
    pub(super) fn layout(&self) -> Layout {
        self.layout
    }
}

impl Drop for EmptyBox {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout, and is ours alone.
        unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(self.base), self.layout) };
    }
}
