//! The caches that can load, behind one trait. The peers are set up as in the other benchmarks.

use ahash::RandomState;
use floodwall::{Cache, Objects, Tenant, TenantConfig};
use floodwall_benches::MIB;
use floodwall_benches::contender::{Limit, Object, Sizing, Value, touch};
use floodwall_benches::entry::{KEY_LEN, value};
use quick_cache::{UnitWeighter, sync::DefaultLifecycle};
use std::task::{Context, Poll, Waker};
use std::{convert::Infallible, pin::pin, time::Duration};

/// A load makes an owned key from a borrowed one, which for an array allocates nothing.
pub type Key = [u8; KEY_LEN];

pub const VALUE_LEN: usize = 64;

/// A cache that can load. Each read touches the value, and returns its length.
pub trait Loading: Sized + Send + Sync + 'static {
    /// Whether it has `get_or_load_async`.
    const ASYNC: bool = true;
    /// Whether it has `get_many`.
    const BATCHES: bool = false;

    /// An empty cache, or `None` if it cannot have a TTL and is given one.
    fn new(capacity: usize, ttl: Option<Duration>) -> Option<Self>;

    fn get(&self, key: &Key) -> Option<usize>;

    /// Calls `on_load` if the loader runs.
    fn get_or_load(&self, key: &Key, on_load: impl FnOnce()) -> usize;

    /// Polls the async form once. The key must be there.
    fn get_or_load_async(&self, _: &Key) -> usize {
        unreachable!("the cache has no async form")
    }

    /// The total length of the values found.
    fn get_many(&self, _: &[Key]) -> usize {
        unreachable!("the cache has no batched read")
    }

    /// Does the work that the cache has put off.
    fn settle(&self) {}
}

/// The body of a loader that builds an owned value.
#[inline]
fn load<V: Value>(on_load: impl FnOnce()) -> Result<V, Infallible> {
    on_load();
    Ok(V::copy_from(value(VALUE_LEN)))
}

async fn unasked<V>() -> Result<V, Infallible> {
    panic!("a hit should not load")
}

#[inline(always)]
fn poll_once<T>(hit: impl Future<Output = T>) -> T {
    match pin!(hit).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("a hit should not wait"),
    }
}

macro_rules! impl_floodwall {
    ($tenant:ty, $config:expr, $loaded:ty, $load:expr, |$found:ident| $bytes:expr) => {
        impl Loading for $tenant {
            const BATCHES: bool = true;

            fn new(capacity: usize, ttl: Option<Duration>) -> Option<Self> {
                let budget = (4 * capacity * (KEY_LEN + VALUE_LEN)).max(16 * MIB);
                let cache = Cache::new(budget).expect("the budget should be usable");
                let config = ttl.into_iter().fold($config.max_entries(capacity), TenantConfig::ttl);
                Some(cache.tenant_with("loading", config).expect("an empty cache should take a tenant"))
            }

            #[inline]
            fn get(&self, key: &Key) -> Option<usize> {
                Tenant::get(self, key).map(|$found| touch($bytes))
            }

            #[inline]
            fn get_or_load(&self, key: &Key, on_load: impl FnOnce()) -> usize {
                let $found = Tenant::get_or_load(self, key, || $load(on_load)).expect("no load fails");
                touch($bytes)
            }

            #[inline]
            fn get_or_load_async(&self, key: &Key) -> usize {
                let hit = Tenant::get_or_load_async(self, key, unasked::<$loaded>());
                let $found = poll_once(hit).expect("no hit fails");
                touch($bytes)
            }

            #[inline]
            fn get_many(&self, keys: &[Key]) -> usize {
                Tenant::get_many(self, keys).flatten().map(|$found| touch($bytes)).sum()
            }
        }
    };
}

/// The body of a loader for a tenant of bytes, which makes its own copy.
#[inline]
fn lend(on_load: impl FnOnce()) -> Result<&'static [u8], Infallible> {
    on_load();
    Ok(value(VALUE_LEN))
}

impl_floodwall!(Tenant, TenantConfig::new(), &[u8], lend, |found| &found);
impl_floodwall!(
    Objects<Key, Object>,
    TenantConfig::objects(|_: &Key, object: &Object| object.body.capacity()),
    Object,
    load::<Object>,
    |found| found.bytes()
);

pub struct QuickCache<V>(quick_cache::sync::Cache<Key, V, UnitWeighter, RandomState>);

impl<V: Value + Clone> Loading for QuickCache<V> {
    fn new(capacity: usize, ttl: Option<Duration>) -> Option<Self> {
        let entry = KEY_LEN + VALUE_LEN;
        let sizing = Sizing { limit: Limit::Entries(capacity), mean_entry: entry, largest_entry: entry };
        ttl.is_none().then(|| {
            let (options, lifecycle) = (sizing.quick_cache_options(), DefaultLifecycle::default());
            Self(quick_cache::sync::Cache::with_options(options, UnitWeighter, RandomState::new(), lifecycle))
        })
    }

    #[inline]
    fn get(&self, key: &Key) -> Option<usize> {
        self.0.get(key).map(|found| touch(found.bytes()))
    }

    #[inline]
    fn get_or_load(&self, key: &Key, on_load: impl FnOnce()) -> usize {
        let Ok(found) = self.0.get_or_insert_with(key, || load(on_load));
        touch(found.bytes())
    }

    #[inline]
    fn get_or_load_async(&self, key: &Key) -> usize {
        let Ok(found) = poll_once(self.0.get_or_insert_async(key, unasked()));
        touch(found.bytes())
    }
}

/// moka's blocking cache. Its async cache is a separate type, which is not measured.
pub struct Moka<V>(moka::sync::Cache<Key, V, RandomState>);

impl<V: Value + Clone> Loading for Moka<V> {
    const ASYNC: bool = false;

    fn new(capacity: usize, ttl: Option<Duration>) -> Option<Self> {
        let builder = moka::sync::Cache::builder().max_capacity(capacity as u64).initial_capacity(capacity);
        let builder = ttl.into_iter().fold(builder, |builder, ttl| builder.time_to_live(ttl));
        Some(Self(builder.build_with_hasher(RandomState::new())))
    }

    #[inline]
    fn get(&self, key: &Key) -> Option<usize> {
        self.0.get(key).map(|found| touch(found.bytes()))
    }

    #[inline]
    fn get_or_load(&self, key: &Key, on_load: impl FnOnce()) -> usize {
        touch(self.0.try_get_with_by_ref(key, || load(on_load)).expect("no load fails").bytes())
    }

    fn settle(&self) {
        self.0.run_pending_tasks();
    }
}
