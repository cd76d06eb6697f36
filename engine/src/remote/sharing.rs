//! What a shared tenant does that others do not.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodwall_policies::expiry::{NEVER, Terms};

use super::{Change, EntryCopy, SharedWrite, Tier};
use crate::clock::millis;
use crate::limits::{MAX_KEY_LEN, MAX_TAGS};
use crate::load::Flight;
use crate::raw::draft::BytesDraft;
use crate::raw::header::Extras;
use crate::raw::probe::{BytesProbe, Flat};
use crate::raw::typed::Typed;
use crate::runtime::Handle;
use crate::store::{Condition, Features, Store};

impl Store {
    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.has(Features::SHARED)
    }

    /// The cache's tier, if the tenant is shared.
    #[inline(always)]
    pub(crate) fn tier(&self) -> Option<&Arc<Tier>> {
        if self.is_shared() { self.core.tier.get() } else { None }
    }

    /// Call this before a write, and keep the result until the store has changed. `change` is
    /// called only for a shared tenant, and gives `None` if others need not know.
    #[inline(always)]
    pub(crate) fn share(&self, change: impl FnOnce() -> Option<Change>) -> Option<SharedWrite<'_>> {
        #[cold]
        fn begin(store: &Store, change: impl FnOnce() -> Option<Change>) -> Option<SharedWrite<'_>> {
            let can_be_stored = |change: &Change| change.key().is_none_or(|key| key.len() <= MAX_KEY_LEN);
            Some(store.core.tier.get()?.begin_write(&store.name, change().filter(can_be_stored)?))
        }
        if self.is_shared() { begin(self, change) } else { None }
    }

    /// Drops all that a missed invalidation could have made wrong.
    pub(crate) fn distrust(&self) {
        self.disarm_filters();
        self.clear();
    }

    /// The deadline that an entry gets in place of `deadline`, which is sooner during an outage.
    #[inline]
    pub(crate) fn bound_deadline(&self, deadline: u64) -> u64 {
        let deaf = self.tier().filter(|tier| !tier.connected.load(Relaxed));
        deaf.map_or(deadline, |tier| deadline.min(self.core.clock.now() + millis(tier.timeouts.outage_ttl)))
    }

    pub(super) fn copy_out(store: Handle, key: &[u8], max_len: usize) -> Option<EntryCopy> {
        let store = Typed::<Flat>::new(store)?;
        let found = store.find::<false>(&BytesProbe(key), store.index.hasher.bytes(key))?;
        if !store.is_current(found.item(), false, found.glimpse)
            || found.value().is_some_and(|value| value.len() > max_len)
        {
            return None;
        }
        let (lifetime, tags) = found.item().extras();
        // The clock gives whole milliseconds, and a copy must not outlast its original.
        let (terms, now) =
            (lifetime.map_or(Terms::ENDLESS, |lifetime| lifetime.terms()), store.core.clock.now() + 1);
        let until = |time: u64| Duration::from_millis(time.saturating_sub(now));
        Some(EntryCopy {
            schema: store.schema()?,
            value: found.value().map(<[u8]>::to_vec),
            tags: tags.iter().skip(1).map(|tag| tag.get()).collect(),
            fresh_for: until(terms.deadline),
            refresh_in: (terms.refresh_at < terms.deadline).then(|| until(terms.refresh_at)),
            load_time: Duration::from_millis(terms.gap),
        })
    }

    /// Stores the answer to a fetch that `flight` made at the time `asked`, unless it was cut off.
    pub(crate) fn copy_in(&self, key: &[u8], copy: &EntryCopy, asked: u64, flight: &Flight) {
        let (timing, landing) = (self.with_settings(|settings| settings.timing), Condition::Landing(flight));
        let after = |time: Duration| (asked + millis(time)).min(NEVER);
        let shared = Terms { deadline: self.bound_deadline(after(copy.fresh_for)), ..Terms::ENDLESS };
        let terms = match copy.value {
            None => shared,
            Some(_) => Terms {
                gap: millis(copy.load_time),
                idle: timing.idle.map(|period| (asked + period, period)),
                refresh_at: copy.refresh_in.map_or(NEVER, after),
                while_revalidating: timing.while_revalidating as u32,
                if_error: timing.if_error as u32,
                ..shared
            },
        };
        let extras =
            (copy.tags.len() <= MAX_TAGS).then(|| Extras::new(terms, &copy.tags, copy.value.is_none()));
        match BytesDraft::new(key, copy.value.as_deref().unwrap_or_default(), extras.as_ref()) {
            Ok(draft) if extras.is_some() => {
                _ = self.insert(draft, self.index.hasher.bytes(key), landing, None)
            }
            _ => {
                copy.value.iter().for_each(|_| self.tell_filters(self.index.hasher.bytes(key)));
                self.remove(&BytesProbe(key), landing);
            }
        }
    }
}
