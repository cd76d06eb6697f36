//! Where a key is in a table.
//!
//! A key starts at its home bucket, and goes on by a stride of its own while buckets are full. Each bucket counts
//! the keys that have passed it, in seven classes by tag, and its tags show which counts are not zero. So most
//! misses end at the first word that they read. Entries never move within a table.

use floodwall_policies::eviction::State;
use floodwall_policies::reduce;

use super::bucket::{Tag, Tags};
use super::slot::SlotRef;
use super::table::Table;
use super::{prefetch, prefetch_to_write};
use crate::sync::atomic::Ordering::Relaxed;

/// A short stride mostly leads to tags on the same cache line, and a few keep crowds from forming.
const MAX_STRIDE: usize = 8;

/// The first step of a search, which is usually the last.
pub(super) enum Glance {
    Likely(SlotRef),
    Absent,
    Unclear,
}

/// A bucket on a key's way through a table. The hash's upper half chooses the shard, and has no part in this.
#[derive(Clone, Copy)]
pub(crate) struct Stop {
    table: Table,
    hash: u64,
    /// One of the table's, or 0 if it has none.
    bucket: usize,
}

impl Table {
    /// The first stop of the key with `hash`.
    #[inline(always)]
    pub(super) fn home(self, hash: u64) -> Stop {
        Stop { table: self, hash, bucket: reduce(hash as u32, self.buckets()) }
    }

    /// The slot that holds the item at `address`, whose key has `hash`.
    #[inline]
    pub(super) fn slot_of(self, address: usize, hash: u64) -> Option<SlotRef> {
        self.home(hash).search(|slot| (slot.load().address() == address).then_some(slot))
    }

    /// The rest of `claim`, for a key whose home is full.
    #[inline(never)]
    fn claim_further(self, hash: u64) -> SlotRef {
        let mut stop = self.home(hash);
        for _ in 1..self.buckets() {
            stop.count_passing(1);
            stop = stop.next();
            if let Some(slot) = stop.vacancy() {
                return slot;
            }
        }
        unreachable!("a table grows or evicts before it is full")
    }

    /// Undoes the counts of a key that had gone on to `bucket`.
    #[inline(never)]
    fn retrace(self, hash: u64, bucket: usize) {
        let mut stop = self.home(hash);
        while stop.bucket != bucket {
            stop.count_passing(-1);
            stop = stop.next();
        }
    }
}

impl Stop {
    #[inline(always)]
    pub(crate) fn table(self) -> Table {
        self.table
    }

    #[inline(always)]
    pub(crate) fn hash(self) -> u64 {
        self.hash
    }

    /// Starts to fetch the bucket and its tags.
    #[inline(always)]
    pub(super) fn prefetch(self) {
        prefetch(self.table.tags_address(self.bucket));
        prefetch(self.table.bucket_address(self.bucket));
    }

    /// Starts to fetch what an insert may need. An overwrite leaves the tags as they are, for readers to keep.
    #[inline(always)]
    pub(super) fn prefetch_for_insert(self) {
        prefetch(self.table.tags_address(self.bucket));
        prefetch_to_write(self.table.bucket_address(self.bucket));
        self.table.prefetch_history(self.hash);
        self.table.prefetch_due_time(self.bucket);
    }

    /// What this bucket shows at a glance. This is `search`, cut short.
    #[inline(always)]
    pub(super) fn glance(self) -> Glance {
        let tags = self.tags();
        match self.slots(tags, self.tag()).next() {
            Some(slot) => {
                // A processor that expects a hit gets here before the tags have come, and waits for both at once.
                // One that expects a miss never fetches the bucket.
                prefetch(self.table.bucket_address(self.bucket));
                Glance::Likely(slot)
            }
            None if tags.was_passed(self.tag().class()) => Glance::Unclear,
            None => Glance::Absent,
        }
    }

    /// Offers `visit` each slot from here on that may hold the key, until it returns a result.
    #[inline(always)]
    pub(super) fn search<T>(mut self, mut visit: impl FnMut(SlotRef) -> Option<T>) -> Option<T> {
        for _ in 0..self.table.buckets() {
            self.prefetch();
            let tags = self.tags();
            if let Some(found) = self.slots(tags, self.tag()).find_map(&mut visit) {
                return Some(found);
            } else if !tags.was_passed(self.tag().class()) {
                break;
            }
            self = self.next();
        }
        None
    }

    /// Finds a vacant slot, and counts the key in each bucket on the way. The caller holds the shard's lock, and must
    /// fill the slot.
    #[inline(always)]
    pub(super) fn claim(self) -> SlotRef {
        assert!(self.table.buckets() > 0);
        self.vacancy().unwrap_or_else(|| self.table.claim_further(self.hash))
    }

    /// Loom's shards split before a bucket is full, so no model comes here.
    #[inline(always)]
    fn count_passing(self, change: i64) {
        let class = self.tag().class();
        // SAFETY: a key has passed this bucket, so there is a table. A class is a lane.
        let slot = unsafe { SlotRef::new(self.table, self.bucket, class) };
        let passed = slot.update(|entry| entry.counting(change)).was_passed();
        slot.update_tags(|tags, _| tags.with_passed(class, passed));
    }

    /// The number of buckets is prime, so the stride leads through all of them.
    #[inline(always)]
    fn next(self) -> Self {
        let buckets = self.table.buckets();
        let next = self.bucket + 1 + reduce((self.hash as u32) << 14, (buckets - 1).min(MAX_STRIDE));
        Self { bucket: next.checked_sub(buckets).unwrap_or(next), ..self }
    }

    #[inline(always)]
    fn tag(self) -> Tag {
        Tag::of(self.hash)
    }

    #[inline(always)]
    fn tags(self) -> Tags {
        // SAFETY: the bucket is one of the table's, or the first.
        Tags(unsafe { self.table.tag_word(self.bucket) }.load(Relaxed))
    }

    /// There must be a table.
    #[inline(always)]
    fn vacancy(self) -> Option<SlotRef> {
        self.slots(self.tags(), Tag::VACANT).next()
    }

    #[inline(always)]
    fn slots(self, tags: Tags, tag: Tag) -> impl Iterator<Item = SlotRef> {
        // SAFETY: where there is no table, every slot reads as vacant, and nobody asks for those.
        tags.lanes(tag).map(move |lane| unsafe { SlotRef::new(self.table, self.bucket, lane) })
    }
}

impl SlotRef {
    /// Publishes an item in a claimed slot.
    #[inline(always)]
    pub(super) fn fill(self, hash: u64, address: usize, state: State) {
        self.store(address, state);
        self.update_tags(|tags, lane| tags.flipped(lane, Tag::of(hash)));
    }

    /// Unlinks the item, whose key has `hash`.
    #[inline(always)]
    pub(super) fn vacate(self, hash: u64) {
        self.fill(hash, 0, State::default());
        if self.table().home(hash).bucket != self.bucket() {
            self.table().retrace(hash, self.bucket());
        }
    }
}
