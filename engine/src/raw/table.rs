//! How one shard's hash table lies in memory. [`probing`](super::probing) finds keys in it.
//!
//! ```text
//! | owner | padding | the tree of due times, if timed | tags, last bucket first | buckets | history |
//!                                                                               ^ the table's address
//! ```
//!
//! A bucket is a cache line of seven slots and one word for the policy. Its [tags](super::bucket::Tags) lie apart, with those of
//! seven other buckets to a line, so a miss reads only memory that is dense enough to stay in the processor's cache.
//!
//! Tables live in a heap of their own, which stays mapped and is only ever accessed atomically. So
//! a reader may go on reading a table that has been freed, or reused by any tenant. What it reads
//! then is meaningless, and it finds that out from the index's version before it trusts it.

use std::ops::Deref;

use floodwall_policies::Word;
use floodwall_policies::eviction::{Fingerprint, HistoryLine, LANES, Policy};
use floodwall_policies::expiry::DueTree;
use floodwall_policies::sizing::SLOTS;

use super::prefetch;
use super::slot::SlotRef;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::atomic::{AtomicU64, fence};

pub(crate) const ALIGN: usize = 64;
const WORD: usize = size_of::<u64>();
const _: () = assert!(LANES * WORD == ALIGN && SLOTS + 1 == LANES && size_of::<HistoryLine>() == ALIGN);

/// What a table is made for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Build {
    pub(crate) buckets: usize,
    /// Whether it keeps track of when its entries end.
    pub(crate) timed: bool,
}

impl Build {
    #[inline(always)]
    fn due_words(self) -> usize {
        if self.timed { DueTree::words(self.buckets) } else { 0 }
    }

    /// The bytes before the buckets.
    #[inline(always)]
    fn front(self) -> usize {
        ((1 + self.due_words() + self.buckets) * WORD).next_multiple_of(ALIGN)
    }

    /// The bytes that such a table needs.
    pub(crate) fn size(self) -> usize {
        self.front() + (self.buckets + Policy::history_lines(self.buckets)) * ALIGN
    }
}

const TIMED: u64 = 1 << 5;

/// A table, or one that used to be there: `buckets << 48 | address | timed << 5 | depth`. Its memory is mapped
/// for as long as the cache is, which every holder of one keeps alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Table(u64);

/// The tags that a shard with no table reads as. They send no reader any further.
#[repr(align(64))]
struct NoTags([std::sync::atomic::AtomicU64; LANES]);

static NO_TAGS: NoTags = NoTags([const { std::sync::atomic::AtomicU64::new(0) }; LANES]);

impl Table {
    /// The stand-in for no table, in a shard at `depth`.
    pub(super) fn none(depth: u32) -> Self {
        let table = Self(NO_TAGS.0.as_ptr_range().end.expose_provenance() as u64 | u64::from(depth));
        #[cfg(floodwall_loom)]
        // SAFETY: it is the first bucket.
        drop(unsafe { table.tag_word(0) });
        table
    }

    /// Makes an empty table. The allocation's first word becomes `owner`, for compaction to read.
    ///
    /// # Safety
    ///
    /// `start` must be newly allocated from the heap for tables, for `build.size()`.
    pub(super) unsafe fn create(start: usize, build: Build, depth: u32, owner: u64) -> Self {
        let flags = u64::from(build.timed) * TIMED + u64::from(depth);
        let table = Self((build.buckets as u64) << 48 | (start + build.front()) as u64 | flags);
        // Pairs with the fence in `Index::is_current`: a reader of the table that used to be here
        // who sees any of our stores also sees that its version has passed.
        fence(Release);
        table.atomics().for_each(|word| word.store(0, Relaxed));
        table.policy_words().for_each(|word| word.set(0));
        // SAFETY: the word lies in the allocation.
        unsafe { atomic_at(start) }.store(owner, Relaxed);
        table
    }

    /// Copies the table to another allocation of the same size.
    ///
    /// # Safety
    ///
    /// As for [`Table::create`].
    pub(super) unsafe fn copy_to(self, start: usize, owner: u64) -> Self {
        // SAFETY: the caller's promise.
        let copy = unsafe { Self::create(start, self.build(), self.depth(), owner) };
        copy.atomics().zip(self.atomics()).for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
        copy.policy_words().zip(self.policy_words()).for_each(|(to, from)| to.set(from.get()));
        copy
    }

    /// The owner word of the table that was created at `start`.
    ///
    /// # Safety
    ///
    /// There must have been such a table, in a heap that is still mapped.
    pub(super) unsafe fn owner(start: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { atomic_at(start) }.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn bits(self) -> u64 {
        self.0
    }

    /// # Safety
    ///
    /// `bits` must be those of a table of a cache that outlives the result.
    #[inline(always)]
    pub(super) unsafe fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline(always)]
    pub(crate) fn build(self) -> Build {
        Build { buckets: self.buckets(), timed: self.0 & TIMED != 0 }
    }

    /// A shard with no table has none, though readers glance at the tags of one.
    #[inline(always)]
    pub(crate) fn buckets(self) -> usize {
        (self.0 >> 48) as usize
    }

    /// The number of leading hash bits that its shard's keys share.
    #[inline(always)]
    pub(super) fn depth(self) -> u32 {
        (self.0 % TIMED) as u32
    }

    /// Where its allocation starts.
    #[inline(always)]
    pub(super) fn start(self) -> usize {
        self.bucket_address(0) - self.build().front()
    }

    #[inline(always)]
    pub(super) fn bucket_address(self, bucket: usize) -> usize {
        (self.0 & ((1 << 48) - ALIGN as u64)) as usize + bucket * ALIGN
    }

    #[inline(always)]
    pub(super) fn tags_address(self, bucket: usize) -> usize {
        self.bucket_address(0) - (bucket + 1) * WORD
    }

    /// A key's hash as the policy needs it.
    #[inline(always)]
    pub(super) fn fingerprint(self, hash: u64) -> Fingerprint {
        Fingerprint {
            position: (hash << self.depth() >> 32) as u32,
            bits: hash.wrapping_mul(0x9E37_79B9_7F4A_7C15),
        }
    }

    /// Starts to fetch the policy's history of `hash`.
    #[inline(always)]
    pub(super) fn prefetch_history(self, hash: u64) {
        prefetch(self.bucket_address(self.buckets() + self.fingerprint(hash).line(self.history().len())));
    }

    /// Starts to fetch a bucket's due time, if the table keeps track. Those are the tree's last words.
    #[inline(always)]
    pub(super) fn prefetch_due_time(self, bucket: usize) {
        if self.build().timed {
            prefetch(self.bucket_address(0) - (2 * self.buckets() - bucket) * WORD);
        }
    }

    #[inline(always)]
    pub(super) fn history<'a>(self) -> &'a [HistoryLine] {
        // SAFETY: it was built with these lines. With no buckets, that is none.
        unsafe { slice_at(self.bucket_address(self.buckets()), Policy::history_lines(self.buckets())) }
    }

    #[inline(always)]
    fn due_words<'a>(self) -> &'a [Word] {
        let len = self.build().due_words();
        // SAFETY: it was built with these words.
        unsafe { slice_at(self.bucket_address(0) - (self.buckets() + len) * WORD, len) }
    }

    /// When the entries of each bucket end, if the table keeps track.
    #[inline(always)]
    pub(super) fn due_tree<'a>(self) -> Option<DueTree<'a>> {
        self.build().timed.then(|| DueTree::new(self.due_words(), self.buckets()))
    }

    #[inline(always)]
    pub(super) fn spare_word<'a>(self, bucket: usize) -> &'a Word {
        assert!(bucket < self.buckets());
        // SAFETY: the word is the bucket's last.
        unsafe { &slice_at(self.bucket_address(bucket), LANES)[SLOTS] }
    }

    /// The words that only the holder of the shard's lock uses.
    fn policy_words<'a>(self) -> impl Iterator<Item = &'a Word> {
        let spare = (0..self.buckets()).map(move |bucket| self.spare_word(bucket));
        spare.chain(self.history().as_flattened()).chain(self.due_words())
    }

    /// The words that readers use too.
    fn atomics(self) -> impl Iterator<Item = impl Deref<Target = AtomicU64>> {
        let tags = (0..self.buckets()).map(move |bucket| self.tags_address(bucket));
        // SAFETY: these words lie in the table.
        tags.chain(self.slots().map(SlotRef::address)).map(|address| unsafe { atomic_at(address) })
    }

    /// A slot is filled before it is tagged, but a vacant one is skipped, so their order is no matter.
    ///
    /// # Safety
    ///
    /// `bucket` must be one of the table's, or the first.
    #[inline(always)]
    pub(super) unsafe fn tag_word(self, bucket: usize) -> impl Deref<Target = AtomicU64> {
        debug_assert!(bucket < self.buckets().max(1));
        // SAFETY: the word lies in memory that a table had, or in `NO_TAGS`.
        unsafe { atomic_at(self.tags_address(bucket)) }
    }
}

/// # Safety
///
/// `address` must be aligned, and in `NO_TAGS` or a heap for tables that outlives the result.
#[inline(always)]
pub(super) unsafe fn atomic_at(address: usize) -> impl Deref<Target = AtomicU64> {
    #[cfg(floodwall_loom)]
    return crate::sync::mapped::word(address);
    #[cfg(not(floodwall_loom))]
    // SAFETY: such memory is mapped, and is only ever accessed as `AtomicU64`s.
    return unsafe { AtomicU64::from_ptr(std::ptr::with_exposed_provenance_mut(address)) };
}

/// # Safety
///
/// As for `atomic_at`, and a `T` must be made of `Word`s, which are `AtomicU64`s.
#[inline(always)]
unsafe fn slice_at<'a, T>(address: usize, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len) }
}
