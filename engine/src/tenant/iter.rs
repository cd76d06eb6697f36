//! Visiting every entry while others write.
//!
//! A shard is locked only long enough to list its keys' hashes. Each is then looked up like any
//! key. Hashes do not change when tables do, so an entry that stays is visited exactly once.

use std::fmt;

use floodwall_policies::eviction::Heat;

use crate::raw::guard::Found;
use crate::raw::probe::{Known, Layout};
use crate::raw::typed::Typed;
use crate::remote::Change;
use crate::store::Condition;
use crate::{Storage, Tenant};

/// How many entries ahead their memory is fetched.
const AHEAD: usize = 4;

/// The entries of a tenant. See [`Tenant::iter`].
pub struct Iter<'a, S: Storage>(Items<'a, S::Layout>);

/// The items of a store, fresh or not, each with the heat that it had when it was listed.
pub(crate) struct Items<'a, L> {
    store: &'a Typed<L>,
    /// The hashes that are listed and not yet visited, last first, and where listing goes on.
    listed: Vec<(u64, Heat)>,
    unlisted: Option<u64>,
    /// The rest of the items of one hash.
    group: Vec<Found<'a, L>>,
    heat: Heat,
}

impl<L: Layout> Typed<L> {
    /// Adds the hashes from `from` to the end of its shard, with their heat. Returns the next.
    fn list(&self, from: u64, mut add: impl FnMut(u64, Heat)) -> Option<u64> {
        let mut lane = self.core.memory.background_lane();
        let shard = self.index.lock(from, &mut lane);
        shard.each_item(|_, item, state| {
            let hash = self.index.hasher.item(item);
            if hash >= from {
                add(hash, state.heat(self.index.now()));
            }
        });
        shard.prefix().next_hash()
    }

    pub(crate) fn items(&self) -> Items<'_, L> {
        Items { store: self, listed: Vec::new(), unlisted: Some(0), group: Vec::new(), heat: Heat::default() }
    }
}

impl<'a, L: Layout> Iterator for Items<'a, L> {
    type Item = (Found<'a, L>, Heat);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(found) = self.group.pop() {
                return Some((found, self.heat));
            } else if let Some((hash, heat)) = self.listed.pop() {
                self.listed
                    .iter()
                    .nth_back(AHEAD)
                    .inspect(|&&(later, _)| self.store.index.prefetch_item::<L>(later));
                self.heat = heat;
                while let Some(found) = self.store.find_by_hash(hash, &self.group) {
                    self.group.push(found);
                }
            } else {
                self.unlisted = self.store.list(self.unlisted?, |hash, heat| self.listed.push((hash, heat)));
                keep_one_of_each(&mut self.listed);
            }
        }
    }
}

fn keep_one_of_each(listed: &mut Vec<(u64, Heat)>) {
    listed.sort_unstable_by_key(|&(hash, _)| hash);
    listed.dedup_by_key(|&mut (hash, _)| hash);
}

impl<'a, S: Storage> Iterator for Iter<'a, S> {
    type Item = S::Entry<'a>;

    fn next(&mut self) -> Option<S::Entry<'a>> {
        let store = self.0.store;
        self.0
            .by_ref()
            .map(|(found, _)| found)
            .filter(|found| store.may_serve(found, false))
            .find_map(|found| S::entry(found.into_entry()?))
    }
}

impl<'a, S: Storage> IntoIterator for &'a Tenant<S> {
    type Item = S::Entry<'a>;
    type IntoIter = Iter<'a, S>;

    fn into_iter(self) -> Iter<'a, S> {
        self.iter()
    }
}

impl<S: Storage> fmt::Debug for Iter<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

/// # Every entry
impl<S: Storage> Tenant<S> {
    /// Every entry, in no order. It holds no lock between entries, and does not count as reading them.
    ///
    /// An entry that is there throughout comes exactly once. One that is written meanwhile may or may not.
    pub fn iter(&self) -> Iter<'_, S> {
        Iter(self.store.items())
    }

    /// Like [`iter`](Self::iter), with the most used entries first. It lists them all before it starts.
    pub fn iter_hottest(&self) -> Iter<'_, S> {
        let (mut listed, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            next = self.store.list(from, |hash, heat| listed.push((hash, heat)));
        }
        keep_one_of_each(&mut listed);
        listed.sort_unstable_by_key(|&(_, heat)| std::cmp::Reverse(heat.coldness()));
        Iter(Items { listed, unlisted: None, ..self.store.items() })
    }

    /// Removes each entry for which `keep` is false, and keeps loads that are under way from being
    /// stored. `keep` runs outside any lock, and sees an entry again if it changes meanwhile.
    ///
    /// `keep` cannot see other processes' entries. So for them, and for the tier, this
    /// [clears](Self::clear) a shared tenant.
    pub fn retain(&self, mut keep: impl FnMut(&S::Key, &S::Value) -> bool) {
        let _shared = self.store.share(|| Some(Change::Clear));
        self.store.cut_off_all_loads();
        // Stale entries are offered too, or they could still be served.
        for (mut found, _) in self.store.items() {
            let hash = self.store.index.hasher.item(found.item());
            while found.value().is_some_and(|value| S::view(found.key(), value, &mut keep) != Some(true))
                && self
                    .store
                    .remove(
                        &Known::<S::Layout>(found.key(), hash),
                        Condition::Holds { address: found.item().address(), fresh: false },
                    )
                    .is_none()
                && let Some(newer) = self.store.find::<false>(&Known(found.key(), hash), hash)
            {
                found = newer;
            }
        }
    }
}
