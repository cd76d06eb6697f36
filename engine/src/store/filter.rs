//! The existence filter: a Bloom filter of the keys that the origin has.
//!
//! It grows by layers. Each holds twice as many keys as the last, at half its false-positive rate,
//! so the rates add up to less than the one asked for however many there are.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use fastbloom::AtomicBloomFilter;

use super::{Condition, Features, Store};
use crate::clock::{Glimpse, millis};
use crate::limits::MAX_FILTER_KEYS;
use crate::raw::probe::Probe;
use crate::remote::Change;
use crate::{Error, Key, Storage, Tenant, events};

const MAX_LAYERS: usize = 32;
const MIN_KEYS: usize = 256;

/// The size and the life of an existence filter, for [`Tenant::start_filter`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct FilterConfig {
    expected_keys: usize,
    max_age: Duration,
    rate: f64,
}

impl FilterConfig {
    /// A filter for about `expected_keys`. It grows if there are more.
    ///
    /// It hides rows that are created behind the cache's back, so `max_age` after it was started
    /// it lets every key through again. Build its successor before then.
    pub fn new(expected_keys: usize, max_age: Duration) -> Self {
        Self { expected_keys, max_age, rate: 0.01 }
    }

    /// The most of the absent keys that reach the origin, from 10⁻⁹ to 0.5. The default is 0.01,
    /// which takes about 12 bits per key.
    pub fn false_positive_rate(self, rate: f64) -> Self {
        Self { rate, ..self }
    }
}

struct Filter {
    config: FilterConfig,
    until: u64,
    layers: [OnceLock<AtomicBloomFilter>; MAX_LAYERS],
    /// The keys that were new to it.
    keys: AtomicUsize,
    /// What the tenant is charged for it, or `usize::MAX` once that has been refunded.
    charge: AtomicUsize,
    /// Set if there was no memory for a layer, or it may have missed a key. It then lets every key through.
    overflowed: AtomicBool,
    growing: AtomicBool,
}

impl Filter {
    fn layers(&self) -> impl Iterator<Item = &AtomicBloomFilter> {
        self.layers.iter().map_while(OnceLock::get)
    }

    fn contains(&self, hash: u64) -> bool {
        self.layers().any(|layer| layer.contains_hash(hash))
    }

    fn capacity(&self, layer: usize) -> usize {
        self.config.expected_keys.max(MIN_KEYS) << layer
    }

    fn add(&self, store: &Store, hash: u64) {
        let Some((newest, layer)) = self.layers().enumerate().last().filter(|_| !self.contains(hash)) else {
            return;
        };
        layer.insert_hash(hash);
        // Others go on adding to the full layer while one thread makes the next.
        let full = self.keys.fetch_add(1, Relaxed) >= self.capacity(newest + 1) - self.capacity(0);
        if full && !self.growing.swap(true, Relaxed) {
            match self.add_layer(store, newest + 1) {
                Ok(()) => self.growing.store(false, Relaxed),
                Err(error) => {
                    self.overflowed.store(true, Relaxed);
                    events::filter_overflowed(store, &error);
                }
            }
        }
    }

    fn add_layer(&self, store: &Store, nth: usize) -> Result<(), Error> {
        let Some(layer) = self.layers.get(nth).filter(|layer| layer.get().is_none()) else { return Ok(()) };
        let (keys, rate) = (self.capacity(nth), 0.4 * self.config.rate / (1u64 << nth) as f64);
        let bits = fastbloom::optimal_size(keys, rate);
        let bytes = bits.div_ceil(8) + if nth == 0 { size_of::<Self>() } else { 0 };
        if !store.charge_records(bytes)? {
            self.overflowed.store(true, Relaxed);
        } else if self.charge.fetch_update(Relaxed, Relaxed, |charge| charge.checked_add(bytes)).is_err() {
            store.refund_records(bytes);
        } else {
            layer.get_or_init(|| AtomicBloomFilter::with_num_bits(bits).expected_items(keys));
        }
        Ok(())
    }

    fn refund(&self, store: &Store) {
        if let charge @ ..usize::MAX = self.charge.swap(usize::MAX, Relaxed) {
            store.refund_records(charge);
        }
    }
}

/// The filter in use, and those that are being built. New keys go into all of them.
#[derive(Clone, Default)]
struct Lineup {
    current: Option<Arc<Filter>>,
    building: Vec<Arc<Filter>>,
}

#[derive(Default)]
pub(super) struct Filters {
    lineup: ArcSwap<Lineup>,
}

impl Store {
    /// Whether the origin is known not to have the key with `hash`.
    #[inline]
    pub(crate) fn filter_denies(&self, hash: u64) -> bool {
        let denies = |filter: &Arc<Filter>| {
            !filter.contains(hash)
                && !filter.overflowed.load(Relaxed)
                && self.core.clock.now_against(filter.until, Glimpse::NONE) < filter.until
        };
        self.has(Features::FILTER)
            && self.extension().filters.lineup.load().current.as_ref().is_some_and(denies)
    }

    /// Records that the origin has the key with this `hash`. The caller holds no lock.
    #[inline(always)]
    pub(crate) fn tell_filters(&self, hash: u64) {
        #[cold]
        fn tell(store: &Store, hash: u64) {
            let lineup = store.extension().filters.lineup.load();
            lineup.current.iter().chain(&lineup.building).for_each(|filter| filter.add(store, hash));
        }
        if self.has(Features::FILTER) {
            tell(self, hash);
        }
    }

    /// Has every filter that there is now, finished or not, let all keys through.
    pub(crate) fn disarm_filters(&self) {
        if self.has(Features::FILTER) {
            let lineup = self.extension().filters.lineup.load();
            lineup
                .current
                .iter()
                .chain(&lineup.building)
                .for_each(|filter| filter.overflowed.store(true, Relaxed));
        }
    }

    fn change_lineup(&self, change: impl Fn(&mut Lineup)) -> Arc<Lineup> {
        self.extension().filters.lineup.rcu(|old| {
            let mut new = Lineup::clone(old);
            change(&mut new);
            new
        })
    }
}

/// An existence filter that is being filled. It has no effect until it is [finished](Self::finish).
#[must_use = "the filter is discarded unless it is finished"]
pub struct FilterBuilder<'a, S: Storage> {
    tenant: &'a Tenant<S>,
    filter: Option<Arc<Filter>>,
}

impl<S: Storage> Tenant<S> {
    /// Starts an existence filter, which keeps loads of keys that the origin does not have from
    /// reaching it. The filter is charged to the tenant.
    ///
    /// Call this *before* listing the origin's keys: from now on, keys that are inserted or
    /// [announced](Self::announce) go into the new filter too. The one in use stays so until the new
    /// one is finished, which is also how deleted rows leave it.
    ///
    /// ```
    /// use floodwall::{Cache, FilterConfig};
    /// use std::time::Duration;
    ///
    /// let users = Cache::new(64 << 20)?.tenant("users")?;
    /// let filter = users.start_filter(FilterConfig::new(1000, Duration::from_secs(3600)))?;
    /// ["alice", "bob"].iter().for_each(|name| filter.add(name));
    /// filter.finish();
    ///
    /// let unasked = || -> std::io::Result<Option<&str>> { unreachable!() };
    /// assert!(users.get_or_load_optional("mallory", unasked)?.is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the settings are out of range, or the tenant has no room for the filter.
    pub fn start_filter(&self, config: FilterConfig) -> Result<FilterBuilder<'_, S>, Error> {
        Error::check_range("a filter's false-positive rate", config.rate, 1e-9..=0.5)?;
        Error::check_range(
            "a filter's expected keys",
            config.expected_keys as f64,
            0.0..=MAX_FILTER_KEYS as f64,
        )?;
        let store = &self.store;
        let (layers, keys, charge, overflowed, growing) = Default::default();
        let until = store.core.clock.now() + millis(config.max_age);
        let filter = Arc::new(Filter { config, until, layers, keys, charge, overflowed, growing });
        filter.add_layer(store, 0)?;
        store.enable(Features::FILTER);
        store.change_lineup(|lineup| lineup.building.push(Arc::clone(&filter)));
        Ok(FilterBuilder { tenant: self, filter: Some(filter) })
    }

    /// Says that the origin now has `key`, without giving its value: the existence filter lets it
    /// through, and whatever was cached for it, a remembered absence included, is removed.
    pub fn announce<Q: Key<S> + ?Sized>(&self, key: &Q) {
        let _shared = self.store.share(|| key.to_bytes().map(Change::Announce));
        self.store.tell_filters(key.probe().hash(&self.store.index.hasher));
        self.store.remove(&key.probe(), Condition::Always);
    }

    /// Removes the existence filter, if there is one.
    pub fn remove_filter(&self) {
        if let Some(old) = &self.store.change_lineup(|lineup| lineup.current = None).current {
            old.refund(&self.store);
        }
    }
}

impl<S: Storage> FilterBuilder<'_, S> {
    /// Adds a key that the origin has. Several threads may do so at once.
    pub fn add<Q: Key<S> + ?Sized>(&self, key: &Q) {
        let store = &self.tenant.store;
        self.filter.iter().for_each(|filter| filter.add(store, key.probe().hash(&store.index.hasher)));
    }

    /// Puts the filter to use, in place of the tenant's last one.
    pub fn finish(mut self) {
        self.end(true);
    }

    fn end(&mut self, finished: bool) {
        let Some(filter) = self.filter.take() else { return };
        let old = self.tenant.store.change_lineup(|lineup| {
            lineup.building.retain(|other| !Arc::ptr_eq(other, &filter));
            if finished {
                lineup.current = Some(Arc::clone(&filter));
            }
        });
        if finished { old.current.as_ref() } else { Some(&filter) }
            .inspect(|unused| unused.refund(&self.tenant.store));
    }
}

impl<S: Storage> Drop for FilterBuilder<'_, S> {
    fn drop(&mut self) {
        self.end(false);
    }
}

impl<S: Storage> fmt::Debug for FilterBuilder<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FilterBuilder").field("tenant", self.tenant).finish_non_exhaustive()
    }
}
