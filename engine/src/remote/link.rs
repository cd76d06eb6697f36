//! The cache as its tier sees it.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::outbox::Outbox;
use super::{Batch, EntryCopy, Fetch, Invalidation, Remote, Tier};
use crate::raw::probe::BytesProbe;
use crate::runtime::{Core, Handle};
use crate::store::{Condition, Store};

/// A tier's hold on the cache that it serves. It does not keep that alive.
///
/// Dropping it leaves the cache disconnected for good, so a tier that dies does no further harm.
pub struct Link {
    tier: Arc<Tier>,
    core: Weak<Core>,
}

impl Link {
    pub(crate) fn attach(core: &Arc<Core>, remote: Box<dyn Remote>) {
        let tier = core.tier.get_or_init(|| Arc::new(Tier::new(remote.timeouts())));
        remote.start(Self { tier: Arc::clone(tier), core: Arc::downgrade(core) });
    }

    /// Waits for writes. It gives the same batch until that is [acknowledged](Self::acknowledge).
    /// One task at a time may wait.
    pub async fn batch(&self) -> Arc<Batch> {
        self.tier.next(&self.tier.to_send, |outbox| outbox.batch()).await
    }

    /// Says that the server has carried out the whole batch, and told the other processes.
    pub fn acknowledge(&self) {
        let batch = self.tier.outbox().acknowledge();
        let sent = batch.map_or(0, |batch| batch.invalidations().count());
        self.tier.outbox().stats.sent += sent as u64;
        self.tier.to_fetch.wake();
        self.tier.progress.notify(usize::MAX);
    }

    /// Waits for fetches, and gives as many as there are, up to `most`. One task at a time may wait.
    pub async fn fetches(&self, most: usize) -> Vec<Fetch> {
        let take = |outbox: &mut Outbox| Some(outbox.fetches(most)).filter(|taken| !taken.is_empty());
        self.tier.next(&self.tier.to_fetch, take).await
    }

    /// The key's entry as it is now, if it is fresh and its value is no longer than `max_len`.
    pub fn copy(&self, tenant: &str, key: &[u8], max_len: usize) -> Option<EntryCopy> {
        Store::copy_out(self.shared_store(tenant)?, key, max_len)
    }

    /// Carries out another process's invalidation. Listeners run before it returns.
    pub fn hear(&self, invalidation: Invalidation<'_>) {
        match invalidation {
            Invalidation::Key { tenant, key, exists } => {
                self.shared_store(tenant).into_iter().for_each(|store| {
                    if exists {
                        store.tell_filters(store.index.hasher.bytes(key));
                    }
                    store.remove(&BytesProbe(key), Condition::Always);
                })
            }
            Invalidation::Tag { tenant, tag } => {
                self.shared_store(tenant).into_iter().for_each(|store| store.invalidate_tag(tag.max(1)));
            }
            Invalidation::Tenant { tenant, filters } => {
                let forget = if filters { Store::distrust } else { Store::clear };
                self.shared_store(tenant).into_iter().for_each(|store| forget(&store));
            }
            Invalidation::Everything => self.distrust_all(),
        }
        self.tier.outbox().stats.heard += 1;
    }

    /// Says that from now on every invalidation will be heard. It closes the circuit breaker, and
    /// drops the shared entries, since some before now were not.
    pub fn connected(&self) {
        self.tier.outbox().trouble = None;
        self.set_available(true);
        self.tier.connected.store(true, Relaxed);
        self.distrust_all();
    }

    /// Says that invalidations may go unheard, and why. The first such call drops the shared entries.
    /// Fetches still queue, for a tier that expects to be back within the deadline.
    pub fn disconnected(&self, trouble: &str) {
        self.tier.outbox().trouble = Some(trouble.into());
        if self.tier.connected.swap(false, Relaxed) {
            self.distrust_all();
            self.tier.outbox().stats.outages += 1;
        }
    }

    /// Closes or opens the circuit breaker. While it is open, loads go straight to the origin.
    pub fn set_available(&self, available: bool) {
        let mut outbox = self.tier.outbox();
        outbox.stats.available = true;
        let _fetches = (!available || outbox.closed).then(|| outbox.refuse_fetches());
        drop(outbox);
    }

    /// Waits until the cache has been dropped.
    pub async fn closed(&self) {
        self.tier.until(|outbox| outbox.closed).await;
    }

    /// A tenant that is not open here has nothing to invalidate.
    fn shared_store(&self, tenant: &str) -> Option<Handle> {
        self.core.upgrade()?.find(tenant).filter(|store| store.is_shared())
    }

    fn distrust_all(&self) {
        if let Some(core) = self.core.upgrade() {
            core.stores().filter(|store| store.is_shared()).for_each(|store| store.distrust());
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.set_available(false);
        self.disconnected("the tier has stopped");
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("stats", &self.tier.stats()).finish_non_exhaustive()
    }
}
