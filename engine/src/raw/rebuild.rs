//! Giving shards new tables: to grow, shrink, split or merge.
//!
//! New tables are filled while the old ones, which their locks keep unchanged, go on serving
//! readers. Then the directory is switched, the version rises, and the old tables are freed.

use std::mem;
use std::ptr::NonNull;

use arrayvec::ArrayVec;
use floodwall_policies::eviction::{self, LANES, MAX_BUCKETS};
use floodwall_policies::sizing;

use super::bucket::Entry;
use super::directory::{MAX_DEPTH, Prefix};
use super::evacuation::Move;
use super::index::Index;
use super::item::Item;
use super::latch::Latch;
use super::memory::{Memory, Shortfall};
use super::prefetch;
use super::shard::{Locked, SHARD_BYTES, Shard};
use super::table::{Build, Table};
use super::view::PolicyView;

/// Entries are moved in batches, so that the waits for their items overlap.
const BATCH: usize = 32;

/// A shard that has left the directory, though writers may still be waiting for its lock. It must
/// be dropped with no lock held.
#[must_use]
pub(crate) struct Husk<'m>(&'m Memory, NonNull<Latch<Shard>>);

impl Drop for Husk<'_> {
    fn drop(&mut self) {
        self.0.sweep(|_| ());
        // SAFETY: the shard came from `Box::into_raw`, and the sweep has outwaited its last users.
        drop(unsafe { Box::from_raw(self.1.as_ptr()) });
        self.0.remove_bookkeeping(SHARD_BYTES);
    }
}

/// What came of an attempt to merge.
pub(crate) enum Merge<'m> {
    /// The locked shard may now be the husk, and must not be used again.
    Done(Husk<'m>),
    /// The sibling is locked, or there is no memory for the table.
    Later,
    /// There is no sibling of the same depth, or the two are too large.
    No,
}

impl Memory {
    /// What a table is charged.
    pub(crate) fn table_charge(&self, build: Build) -> usize {
        if build.buckets == 0 { 0 } else { self.tables.geometry().rounded(build.size()) }
    }
}

impl<'m> Locked<'_, 'm> {
    /// Moves the entries to a table of this `build`, which must have room for them.
    pub(crate) fn resize(&mut self, build: Build, saved: &mut usize) -> Result<(), Shortfall> {
        let mut new = [self.successor(self.prefix(), build, saved)?];
        assert!(transfer(self.index, &self.shard, &mut new), "the new table is too small");
        let [new] = new;
        let old = self.take_over(new);
        self.index.publish(&[(self.prefix(), self.shard.table, self.latch)]);
        self.lane.free_table(old);
        Ok(())
    }

    /// Moves half of the entries to a new shard, and gives each a table of this `build`. Returns
    /// `false`, with nothing changed, if their hashes do not divide them.
    pub(crate) fn split(&mut self, build: Build, saved: &mut usize) -> Result<bool, Shortfall> {
        if self.prefix().depth == MAX_DEPTH {
            return Ok(false);
        }
        let [low, high] = self.prefix().halves();
        let both = |shortfall| match shortfall {
            Shortfall::Bytes(each) => Shortfall::Bytes(2 * each),
            other => other,
        };
        let first = self.successor(low, build, saved).map_err(both)?;
        let second = self.successor(high, build, saved).map_err(both);
        let second = second.inspect_err(|_| self.lane.free_table(first.table))?;
        let mut halves = [first, second];
        if !transfer(self.index, &self.shard, &mut halves)
            || halves.iter().any(|half| half.len < self.shard.len / 4)
        {
            halves.iter().for_each(|half| self.lane.free_table(half.table));
            return Ok(false);
        }

        let [first, mut second] = halves;
        let old = self.take_over(first);
        second.books = self.shard.books.split_off(second.totals.charge + second.overhead, second.entries());
        self.lane.memory.budget.overdraw(SHARD_BYTES);
        self.lane.memory.add_bookkeeping(SHARD_BYTES);
        let (table, latch) = (second.table, Box::into_raw(Box::new(Latch::new(second))));
        // SAFETY: the box is freed only as a husk, which waits for our lane.
        let _locked = unsafe { &*latch }.lock();
        self.index.publish(&[(high, table, latch), (low, self.shard.table, self.latch)]);
        self.lane.free_table(old);
        Ok(true)
    }

    /// Merges with the sibling, if `plan` gives the buckets for their entries, and a table with
    /// that many costs no more than the merge saves.
    pub(crate) fn merge(&mut self, plan: impl FnOnce(usize) -> Option<usize>) -> Merge<'m> {
        let Some(parent) = self.prefix().parent() else { return Merge::No };
        let [low, high] = parent.halves();
        let we_are_low = self.prefix() == low;
        let other = if we_are_low { high } else { low };
        // SAFETY: we hold a lane.
        let latch = unsafe { self.index.shard(other.first_hash()) };
        let Some(mut sibling) = latch.try_lock() else { return Merge::Later };
        if sibling.prefix != Some(other) {
            return Merge::No;
        }
        let memory = self.lane.memory;
        let charged =
            memory.table_charge(self.shard.table.build()) + memory.table_charge(sibling.table.build());
        let timed = self.shard.table.build().timed || sibling.table.build().timed;
        let build = plan((self.shard.len + sibling.len) as usize).map(|buckets| Build { buckets, timed });
        let Some(build) = build.filter(|&build| memory.table_charge(build) <= charged + SHARD_BYTES) else {
            return Merge::No;
        };
        let Ok(new) = self.successor(parent, build, &mut 0) else { return Merge::Later };

        let mut new = [new];
        let fits = [&*self.shard, &*sibling].into_iter().all(|old| transfer(self.index, old, &mut new));
        assert!(fits, "the new table is too small");
        let [mut new] = new;
        new.books = mem::take(&mut self.shard.books);
        new.books.absorb(mem::take(&mut sibling.books));

        // The lower shard lives on, so that the first always does.
        let (mut ours, mut theirs) = ((&mut *self.shard, self.latch), (&mut *sibling, latch));
        let (kept, husk) = if we_are_low { (&mut ours, &mut theirs) } else { (&mut theirs, &mut ours) };
        let old = [
            mem::replace(kept.0, new).table,
            mem::replace(husk.0, Shard { prefix: None, ..Shard::new(high) }).table,
        ];
        self.index.publish(&[(parent, kept.0.table, kept.1)]);
        old.into_iter().for_each(|table| self.lane.free_table(table));
        Merge::Done(Husk(memory, husk.1.into()))
    }

    /// Copies the table that lies at `address` to other memory.
    pub(crate) fn move_table(&mut self, address: usize) -> Move {
        let old = self.shard.table;
        if old.buckets() == 0 || old.start() != address {
            return Move::Absent;
        }
        let Ok(start) = self.lane.allocate_table(old.build(), &mut 0) else { return Move::NoRoom };
        // SAFETY: the allocation is new, and of this table's size.
        self.shard.table = unsafe { old.copy_to(start, self.owner_word(self.prefix())) };
        self.index.publish(&[(self.prefix(), self.shard.table, self.latch)]);
        self.lane.free_table(old);
        Move::Done
    }

    /// An empty shard with a table of this `build`, to take over entries from this one.
    fn successor(&mut self, prefix: Prefix, build: Build, saved: &mut usize) -> Result<Shard, Shortfall> {
        assert!(build.buckets <= MAX_BUCKETS);
        let mut shard = Shard { policy: self.shard.policy.successor(), ..Shard::new(prefix) };
        if build.buckets > 0 {
            let start = self.lane.allocate_table(build, saved)?;
            shard.overhead += self.lane.memory.table_charge(build);
            // SAFETY: the allocation is new, and was made for this build.
            shard.table = unsafe { Table::create(start, build, prefix.depth, self.owner_word(prefix)) };
        }
        Ok(shard)
    }

    /// Becomes `new`, keeps the books, and returns the old table.
    fn take_over(&mut self, mut new: Shard) -> Table {
        new.books = mem::take(&mut self.shard.books);
        mem::replace(&mut *self.shard, new).table
    }

    /// What leads compaction from a table to its shard: a hash above, the tenant's id below.
    fn owner_word(&self, prefix: Prefix) -> u64 {
        prefix.first_hash() | u64::from(self.index.owner)
    }
}

/// Enters the items of the locked `old` in the unpublished `new`, each in the shard that covers it.
/// Returns `false` if one runs out of slots.
fn transfer(index: &Index, old: &Shard, new: &mut [Shard]) -> bool {
    if old.table.buckets() == 0 {
        return true;
    }
    let view = PolicyView(old.table);
    let range = |shard: &Shard| shard.prefix.expect("the shard is live").range();
    for shard in &*new {
        eviction::inherit_history(&PolicyView(shard.table), range(shard), &view, range(old));
    }

    // The window's entries go first, to keep their order.
    let mut moved: ArrayVec<u8, MAX_BUCKETS> = std::iter::repeat_n(0, old.table.buckets()).collect();
    const { assert!(LANES <= u8::BITS as usize) };
    let all = old.table.slots().map(|slot| slot.number());
    let mut entries = old.policy.window(&view).chain(all).filter_map(|slot| {
        let (entry, seen) = (old.table.slot(slot).load(), &mut moved[slot.bucket()]);
        let first_time = mem::replace(seen, *seen | 1 << slot.lane()) >> slot.lane() & 1 == 0;
        (first_time & (entry.address() != 0)).then_some(entry)
    });

    let mut batch = ArrayVec::<Entry, BATCH>::new();
    loop {
        batch.extend(entries.by_ref().take(BATCH).inspect(|entry| prefetch(entry.address())));
        if batch.is_empty() {
            return true;
        }
        for entry in batch.drain(..) {
            // SAFETY: the item is linked in a locked shard.
            let item = unsafe { Item::at(entry.address()) };
            let hash = index.hasher.item(item);
            let shard = &mut new[usize::from(!new[0].covers(hash))];
            if shard.len as usize >= sizing::capacity(shard.table.buckets()) {
                return false;
            }
            let slot = shard.table.home(hash).claim();
            slot.fill(
                hash,
                entry.address(),
                shard.policy.adopt(&PolicyView(shard.table), slot.number(), entry.state()),
            );
            shard.add(slot.number(), item, item.footprint(index.memory.items.geometry()));
        }
    }
}
