//! What is timed. Every request is checked to be the hit or the miss that its row says.

use crate::caches::{Key, Loading, VALUE_LEN};
use clap::ValueEnum;
use floodwall_benches::entry::{key, pick};
use std::{array, ops::Range, sync::Arc, time::Duration};

/// The keys in one call of `get_many`.
pub const BATCH: usize = 32;

/// Long enough that nothing expires, or is refreshed early.
const TTL: Duration = Duration::from_secs(24 * 3600);

/// Makes a request for each number of a range. The numbers never recur, start at [`FIRST_REQUEST`], and come
/// in multiples of [`BATCH`].
pub type Requests = Box<dyn Fn(Range<u64>) + Sync>;

/// Above the number of any key that a cache is filled with.
pub const FIRST_REQUEST: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Row {
    /// A hit through `get`
    Get,
    /// A hit through `get_or_load`
    GetOrLoad,
    /// A hit through `get_or_load_async`, polled once
    GetOrLoadAsync,
    /// A hit through `get`, with a TTL
    TtlGet,
    /// A hit through `get_or_load`, with a TTL
    TtlGetOrLoad,
    /// Hits on 32 keys, through a `get` each
    Gets,
    /// Hits on 32 keys, through one `get_many`
    GetMany,
    /// A miss that loads, in a full cache, with no other caller on its key
    Miss,
}

impl Row {
    /// The row that this one is a multiple of.
    pub fn baseline(self) -> Option<Self> {
        match self {
            Self::GetOrLoad | Self::GetOrLoadAsync | Self::TtlGet => Some(Self::Get),
            Self::TtlGetOrLoad => Some(Self::TtlGet),
            Self::GetMany => Some(Self::Gets),
            Self::Get | Self::Gets | Self::Miss => None,
        }
    }
}

/// Fills the caches that `rows` need with `entries` keys, and gives the requests of each row that `C` has.
/// [`Row::Miss`] evicts those keys, so it must run after the others have finished.
pub fn prepare<C: Loading>(rows: &[Row], entries: u64) -> Vec<(Row, Requests)> {
    let capacity = entries + spare_room(entries);
    let filled = |ttl| {
        let cache = C::new(capacity as usize, ttl)?;
        load_new(&cache, 0..entries);
        cache.settle();
        Some(Arc::new(cache))
    };
    let (mut lasting, mut expiring) = (None, None);
    let prepare = |&row: &Row| {
        let cache = match row {
            Row::GetOrLoadAsync if !C::ASYNC => return None,
            Row::GetMany if !C::BATCHES => return None,
            Row::TtlGet | Row::TtlGetOrLoad => expiring.get_or_insert_with(|| filled(Some(TTL))),
            _ => lasting.get_or_insert_with(|| filled(None)),
        };
        Some((row, requests(row, cache.clone()?, entries)))
    };
    rows.iter().filter_map(prepare).collect()
}

/// How many misses fill the spare room of a cache of `entries`, twice over.
pub fn misses_to_fill(entries: u64) -> u64 {
    2 * spare_room(entries)
}

/// Room beyond the entries, which keeps a cache whose shards fill unevenly from evicting them.
fn spare_room(entries: u64) -> u64 {
    (entries / 8).max(4096)
}

fn requests<C: Loading>(row: Row, cache: Arc<C>, entries: u64) -> Requests {
    match row {
        Row::Get | Row::TtlGet => hits(entries, move |[key]| cache.get(key).unwrap_or(0)),
        Row::GetOrLoad | Row::TtlGetOrLoad => {
            hits(entries, move |[key]| cache.get_or_load(key, || panic!("a hit should not load")))
        }
        Row::GetOrLoadAsync => hits(entries, move |[key]| cache.get_or_load_async(key)),
        Row::Gets => hits::<BATCH>(entries, move |keys| keys.iter().filter_map(|key| cache.get(key)).sum()),
        Row::GetMany => hits::<BATCH>(entries, move |keys| cache.get_many(keys)),
        Row::Miss => Box::new(move |ids| load_new(&*cache, ids)),
    }
}

/// Reads keys at random, `N` at a time. `read` returns the total length of their values.
fn hits<const N: usize>(entries: u64, read: impl Fn(&[Key; N]) -> usize + Sync + 'static) -> Requests {
    Box::new(move |numbers| {
        for first in numbers.step_by(N) {
            let keys = array::from_fn(|nth| key(pick(first + nth as u64, entries)));
            assert!(read(&keys) == N * VALUE_LEN, "every key should be a hit");
        }
    })
}

fn load_new(cache: &impl Loading, ids: Range<u64>) {
    let mut loads = 0;
    for id in ids.clone() {
        cache.get_or_load(&key(id), || loads += 1);
    }
    assert_eq!(loads, ids.end - ids.start, "every new key should be loaded");
}
