//! A range of a tenant's hashes, with its own lock, table and policy.

use arrayvec::ArrayVec;
use floodwall_allocator::Geometry;
use floodwall_policies::eviction::{Arrival, Heat, MAX_VICTIMS, Policy, Situation, Slot, State};
use floodwall_policies::sizing::Contents;

use super::debris::Debris;
use super::directory::Prefix;
use super::index::Index;
use super::item::{Footprint, Item};
use super::lane::Lane;
use super::latch::{Latch, LatchGuard};
use super::notice::Cause;
use super::prefetch;
use super::probe::{Layout, Probe};
use super::probing::{Glance, Stop};
use super::resident::{Resident, Vacancy};
use super::slot::SlotRef;
use super::table::Table;
use super::view::PolicyView;
use crate::store::Books;

/// What a boxed shard takes, with `malloc`'s share.
pub(crate) const SHARD_BYTES: usize = size_of::<Latch<Shard>>() + 64;

/// What an overwrite needs comes first.
#[repr(C)]
pub(crate) struct Shard {
    /// `None` once it has been merged into another.
    pub(super) prefix: Option<Prefix>,
    pub(super) len: u32,
    pub(super) table: Table,
    /// The sum over its entries.
    pub(super) totals: Footprint,
    /// What its table takes, and the shard itself unless it is the first.
    pub(super) overhead: usize,
    pub(super) books: Books,
    /// How many of its entries are absences, and what those are charged.
    pub(super) absences: u32,
    pub(super) absence_bytes: u32,
    pub(super) policy: Policy,
}

impl Shard {
    pub(super) fn new(prefix: Prefix) -> Self {
        let mut shard = Self {
            prefix: Some(prefix),
            len: 0,
            table: Table::none(prefix.depth),
            totals: Footprint::default(),
            overhead: 0,
            books: Books::default(),
            absences: 0,
            absence_bytes: 0,
            policy: Policy::default(),
        };
        shard.overhead = shard.own_bytes();
        shard
    }

    #[inline(always)]
    pub(super) fn covers(&self, hash: u64) -> bool {
        self.prefix.is_some_and(|prefix| prefix.contains(hash))
    }

    pub(super) fn own_bytes(&self) -> usize {
        if self.covers(0) { 0 } else { SHARD_BYTES }
    }

    /// The entries that have a value.
    #[inline(always)]
    pub(super) fn entries(&self) -> usize {
        (self.len - self.absences) as usize
    }

    /// Counts an item that is now in `slot`.
    #[inline(always)]
    pub(super) fn add(&mut self, slot: Slot, item: Item<'_>, footprint: Footprint) {
        if !item.header().is_plain() {
            self.add_extras(slot, item, footprint.charge);
        }
        self.len += 1;
        self.totals.payload += footprint.payload;
        self.totals.headers += footprint.headers;
        self.totals.charge += footprint.charge;
    }

    #[inline(never)]
    fn add_extras(&mut self, slot: Slot, item: Item<'_>, charge: usize) {
        if let Some((tree, end)) = self.table.due_tree().zip(item.end()) {
            tree.note(slot.bucket(), end);
        }
        if item.header().is_absent() {
            self.absences += 1;
            self.absence_bytes += charge as u32;
        }
    }

    #[inline(always)]
    pub(super) fn subtract(&mut self, footprint: Footprint) {
        self.len -= 1;
        self.totals.payload -= footprint.payload;
        self.totals.headers -= footprint.headers;
        self.totals.charge -= footprint.charge;
    }
}

/// Where a new entry starts in the policy.
#[derive(Clone, Copy)]
pub(crate) enum Standing {
    New(Arrival),
    Restored(Heat),
    Absence,
}

/// A shard under its lock. The items in its table cannot be freed while this is borrowed.
pub(crate) struct Locked<'a, 'm> {
    pub(super) index: &'a Index,
    pub(super) latch: &'a Latch<Shard>,
    pub(super) shard: LatchGuard<'a, Shard>,
    pub(super) lane: &'a mut Lane<'m>,
}

impl<'a, 'm> Locked<'a, 'm> {
    #[inline(always)]
    pub(super) fn new(
        index: &'a Index,
        latch: &'a Latch<Shard>,
        shard: LatchGuard<'a, Shard>,
        lane: &'a mut Lane<'m>,
    ) -> Self {
        Self { index, latch, shard, lane }
    }

    #[inline(always)]
    pub(crate) fn prefix(&self) -> Prefix {
        self.shard.prefix.expect("only a live shard is locked")
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.shard.len as usize
    }

    /// The entries that have a value.
    #[inline(always)]
    pub(crate) fn entries(&self) -> usize {
        self.shard.entries()
    }

    /// What absences are charged.
    pub(crate) fn absence_bytes(&self) -> usize {
        self.shard.absence_bytes as usize
    }

    #[inline(always)]
    pub(crate) fn table(&self) -> Table {
        self.shard.table
    }

    #[inline(always)]
    pub(crate) fn totals(&self) -> Footprint {
        self.shard.totals
    }

    /// The bytes that the tenant is charged for this shard.
    #[inline(always)]
    pub(crate) fn used(&self) -> usize {
        self.shard.totals.charge + self.shard.overhead
    }

    #[inline(always)]
    pub(crate) fn contents(&self) -> Contents {
        Contents {
            entries: self.len(),
            bytes: self.shard.totals.charge,
            crowded: self.shard.policy.is_crowded(self.len()),
            by_size: !self.shard.books.short_of_entries,
        }
    }

    #[inline(always)]
    pub(crate) fn books(&mut self) -> &mut Books {
        &mut self.shard.books
    }

    #[inline(always)]
    pub(super) fn geometry(&self) -> &'m Geometry {
        self.lane.memory.items.geometry()
    }

    /// The item in `slot`.
    #[inline(always)]
    pub(crate) fn item(&self, slot: Slot) -> Option<Item<'_>> {
        let address = self.shard.table.slot(slot).load().address();
        // SAFETY: only `&mut self` can unlink the item.
        (address != 0).then(|| unsafe { Item::at(address) })
    }

    /// Where the key with `hash` starts, until the table is replaced.
    #[inline(always)]
    pub(crate) fn home(&self, hash: u64) -> Stop {
        self.shard.table.home(hash)
    }

    /// The item of the probe's key.
    #[inline(always)]
    pub(crate) fn find<P: Probe>(&mut self, probe: &P, home: Stop) -> Option<Resident<'_, 'a, 'm>> {
        assert!(home.table() == self.shard.table);
        let likely = match home.glance() {
            Glance::Likely(slot) => self.examine(slot, probe, home.hash()),
            Glance::Absent => return None,
            Glance::Unclear => None,
        };
        let (slot, item) = match likely {
            Some(found) => found,
            None => self.search(probe, home.hash())?,
        };
        Some(Resident { placement: item.placement(self.geometry()), shard: self, slot, item })
    }

    #[inline(never)]
    fn search<'s, P: Probe>(&self, probe: &P, hash: u64) -> Option<(SlotRef, Item<'s>)> {
        self.home(hash).search(|slot| self.examine(slot, probe, hash))
    }

    /// The item in `slot` if it has the probe's key. It must go into a `Resident`, whose borrow keeps it linked.
    #[inline(always)]
    fn examine<'s, P: Probe>(&self, slot: SlotRef, probe: &P, hash: u64) -> Option<(SlotRef, Item<'s>)> {
        assert!(self.index.holds::<P::Layout>());
        let address = slot.load().address();
        // SAFETY: the item is linked.
        let item = (address != 0).then(|| unsafe { Item::at(address) })?;
        // A stored hash keeps a user's `Eq` from running under the lock for nothing.
        let likely = P::Layout::BOX_BYTES.is_none() || item.hash(&self.index.hasher) == hash;
        // SAFETY: the item has the index's layout.
        (likely && probe.is(unsafe { P::Layout::key(item) })).then_some((slot, item))
    }

    /// The item in `slot`, to be changed.
    #[inline(always)]
    pub(crate) fn resident(&mut self, slot: Slot) -> Option<Resident<'_, 'a, 'm>> {
        self.resident_in(self.shard.table.slot(slot))
    }

    /// `slot` must be in the shard's table.
    #[inline(always)]
    fn resident_in(&mut self, slot: SlotRef) -> Option<Resident<'_, 'a, 'm>> {
        let address = slot.load().address();
        // SAFETY: the item is linked, and stays so while the result borrows `self`.
        let item = (address != 0).then(|| unsafe { Item::at(address) })?;
        Some(Resident { placement: item.placement(self.geometry()), shard: self, slot, item })
    }

    /// Asks the policy about a new key. There must be a table.
    #[inline(always)]
    pub(crate) fn arrive(&mut self, home: Stop, charge: usize) -> Arrival {
        assert!(home.table() == self.shard.table);
        let (table, at) = (home.table(), self.situation());
        self.shard.policy.arrive(&PolicyView(table), at, table.fingerprint(home.hash()), charge)
    }

    /// Finds the slot for an item of `charge` whose key has none. The table must have a vacant one.
    #[inline(always)]
    pub(crate) fn admit(&mut self, home: Stop, charge: usize, standing: Standing) -> Vacancy<'_, 'a, 'm> {
        assert!(home.table() == self.shard.table);
        let slot = home.claim();
        let state = match standing {
            Standing::New(arrival) => {
                self.shard.policy.settle(&PolicyView(home.table()), arrival, slot.number())
            }
            Standing::Restored(heat) => {
                let at = self.situation();
                self.shard.policy.restore(at, heat, charge)
            }
            Standing::Absence => State::absence(self.index.now()),
        };
        Vacancy { shard: self, slot, state }
    }

    /// Evicts the policy's victims, on behalf of `arrival` if there is one, and returns whether there were
    /// any. Each stage fetches what the next one needs.
    #[inline(never)]
    pub(crate) fn evict(&mut self, arrival: Option<&Arrival>) -> bool {
        if self.len() == 0 {
            return false;
        }
        let (table, at) = (self.shard.table, self.situation());
        let mut slots = ArrayVec::<_, MAX_VICTIMS>::new();
        self.shard.policy.choose_victims(&PolicyView(table), at, arrival, |slot| {
            let entry = table.slot(slot).load();
            prefetch(entry.address());
            prefetch(table.tags_address(slot.bucket()));
            slots.push(table.slot(slot));
            entry.state()
        });
        let mut ghosts = ArrayVec::<_, MAX_VICTIMS>::new();
        for &slot in &slots {
            let Some(victim) = self.resident_in(slot) else { continue };
            let hash = victim.hash();
            table.prefetch_history(hash);
            ghosts.push((hash, slot.load().state()));
            victim.remove(hash, Cause::Evicted);
        }
        ghosts.iter().for_each(|&(hash, state)| {
            self.shard.policy.evicted(&PolicyView(table), table.fingerprint(hash), state)
        });
        !ghosts.is_empty()
    }

    /// Takes out the table with all its items, unless there is none.
    pub(crate) fn detach(&mut self) -> Option<Debris> {
        let (table, prefix) = (self.shard.table, self.prefix());
        (table.buckets() > 0).then(|| {
            let mut books = std::mem::take(&mut self.shard.books);
            books.departures.cleared += self.entries() as u64;
            *self.shard = Shard { books, ..Shard::new(prefix) };
            self.index.publish(&[(prefix, self.shard.table, self.latch)]);
            // SAFETY: no directory leads to the table any more, and the version has risen.
            unsafe { Debris::new(table, self.index, prefix) }
        })
    }

    /// Panics unless every item can be found by its hash, and the totals are theirs.
    pub(crate) fn validate(&self) {
        let (table, mut sum) = (self.shard.table, Shard::new(self.prefix()));
        for slot in table.slots() {
            let state = slot.load().state();
            let Some(item) = self.item(slot.number()) else {
                assert_eq!(state, State::default());
                continue;
            };
            let hash = self.index.hasher.item(item);
            assert!(self.shard.covers(hash) && state != State::default());
            assert_eq!(table.slot_of(item.address(), hash).map(|found| found.number()), Some(slot.number()));
            assert_eq!(state.is_absence(), item.header().is_absent());
            assert!(table.due_tree().zip(item.end()).is_none_or(|(tree, end)| tree.earliest() <= end));
            sum.add(slot.number(), item, item.footprint(self.geometry()));
        }
        assert_eq!((sum.absences, sum.absence_bytes), (self.shard.absences, self.shard.absence_bytes));
        let overhead = sum.overhead + self.lane.memory.table_charge(table.build());
        assert_eq!((sum.len, sum.totals, overhead), (self.shard.len, self.shard.totals, self.shard.overhead));
    }

    #[inline(always)]
    fn situation(&self) -> Situation {
        let shard = &*self.shard;
        Situation {
            now: self.index.now(),
            entries: self.len(),
            bytes: shard.totals.charge,
            by_size: !shard.books.short_of_entries,
        }
    }
}
