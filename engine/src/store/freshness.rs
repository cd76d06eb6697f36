//! Whether an item may be served.

use super::Store;
use crate::clock::Glimpse;
use crate::raw::guard::Found;
use crate::raw::item::Item;
use crate::raw::probe::Layout;

impl Store {
    /// Whether a plain read may return what it has found. With `touch`, that then counts as read.
    #[inline(always)]
    pub(crate) fn may_serve(&self, found: &Found<'_, impl Layout>, touch: bool) -> bool {
        found.outlasts(|lifetime| lifetime.fresh_until())
            || self.has_fresh_extras(found.item(), touch, found.glimpse)
    }

    /// The same, for a writer.
    #[inline(always)]
    pub(super) fn is_fresh(&self, item: Item<'_>) -> bool {
        item.header().is_plain() || self.has_fresh_extras(item, false, Glimpse::NONE)
    }

    #[inline(never)]
    fn has_fresh_extras(&self, item: Item<'_>, touch: bool, glimpse: Glimpse) -> bool {
        !item.header().is_absent() && self.is_current(item, touch, glimpse)
    }

    /// Whether an item has neither expired nor been invalidated.
    #[inline(always)]
    pub(crate) fn is_current(&self, item: Item<'_>, touch: bool, glimpse: Glimpse) -> bool {
        let (lifetime, tags) = item.extras();
        if let Some(lifetime) = lifetime {
            let now = self.core.clock.now_against(lifetime.fresh_until(), glimpse);
            if now >= lifetime.fresh_until() {
                return false;
            } else if touch {
                lifetime.touch(now);
            }
        }
        !self.is_invalidated(tags)
    }
}
