//! Lookups that know what a tenant's items hold.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::guard::Found;
use super::hazard::Hazard;
use super::item::Item;
use super::probe::{Invariant, Layout, Probe};
use crate::clock::Glimpse;
use crate::runtime::Handle;
use crate::store::Store;

/// A store whose index is known to hold items of layout `L`.
pub(crate) struct Typed<L>(Handle, Invariant<L>);

impl<L: Layout> Typed<L> {
    /// `None` if the store holds another layout.
    pub(crate) fn new(store: Handle) -> Option<Self> {
        store.index.holds::<L>().then(|| Self(store, PhantomData))
    }

    /// Looks a key up. If `HIT`, the policy counts that as a use.
    #[inline(always)]
    pub(crate) fn find<const HIT: bool>(
        &self,
        probe: &impl Probe<Layout = L>,
        hash: u64,
    ) -> Option<Found<'_, L>> {
        let mut glimpse = Glimpse::NONE;
        // SAFETY: `new` checked the layout.
        let found = self.0.index.find::<L, HIT>(
            hash,
            #[inline(always)]
            |item| probe.is(unsafe { L::key(item) }),
            #[inline(always)]
            || glimpse = self.0.core.clock.glimpse(),
        );
        let mut found = self.found(found)?;
        found.glimpse = glimpse;
        Some(found)
    }

    /// An item whose key has `hash`, and is not that of one in `seen`.
    pub(crate) fn find_by_hash(&self, hash: u64, seen: &[Found<'_, L>]) -> Option<Found<'_, L>> {
        // SAFETY: `new` checked the layout.
        let is_new =
            |item: Item<'_>| seen.iter().all(|seen| !L::same_key(seen.key(), unsafe { L::key(item) }));
        self.found(self.0.index.find::<L, false>(
            hash,
            |item| self.0.index.hasher.item(item) == hash && is_new(item),
            || (),
        ))
    }

    #[inline(always)]
    fn found<'a>(&'a self, found: Option<(Item<'a>, Hazard)>) -> Option<Found<'a, L>> {
        // SAFETY: `new` checked the layout, and `Index::find` returns a hazard that protects the item.
        found.map(|(item, hazard)| unsafe { Found::new(item, hazard, &self.0.index.memory) })
    }
}

impl<L> Clone for Typed<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<L> Deref for Typed<L> {
    type Target = Arc<Store>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Store> {
        &self.0
    }
}
