//! Inserting and removing.
//!
//! A write is an *attempt*, made under one lane and one shard's lock. It evicts from its own shard
//! if it should. When it needs anything else, it lets go of both, gets that as
//! [`Supplies`](super::supplies::Supplies), and tries again.

use floodwall_policies::eviction::Heat;

use super::account::{Grant, Room};
use super::room::Plea;
use super::supplies::{Need, Supplies};
use super::{Features, Store};
use crate::load::{Cut, Flight};
use crate::raw::draft::{BytesDraft, Draft};
use crate::raw::item::Item;
use crate::raw::pending::{Loan, Pending};
use crate::raw::probe::{BytesProbe, Probe};
use crate::raw::resident::Resident;
use crate::raw::shard::Locked;
use crate::{Cause, Error};

/// When a write takes effect. It is decided under the shard's lock.
#[derive(Clone, Copy)]
pub(crate) enum Condition<'a> {
    Always,
    /// If the key's item is at this address, and is still `fresh` if it was. The caller protects it.
    Holds {
        address: usize,
        fresh: bool,
    },
    /// If the flight whose result this is has not been cut off.
    Landing(&'a Flight),
    /// If the key has no fresh value.
    Vacant,
    /// If the key has no item and the tenant has had no other kind of write. The entry comes from a
    /// snapshot, where it had this heat.
    Unwritten(Heat),
}

impl Store {
    /// Returns whether the entry was stored. If it cannot be, the key is left absent. `hash` is its key's.
    #[inline(always)]
    pub(crate) fn insert<'a, D: Draft>(
        &'a self,
        draft: D,
        hash: u64,
        condition: Condition<'_>,
        loan: Loan<'a, '_, D>,
    ) -> Result<bool, Box<Error>> {
        if !draft.header().is_absent() {
            self.tell_filters(hash);
        }
        let mut pending = Pending::new(&self.index, draft, hash, loan);
        let (charge, mut plea, mut grant) = (pending.footprint.charge, Plea::new(condition), self.grant());
        // A run is placed by a long copy or by the user's code, which would only slow this path down.
        let is_small = !pending.is_run() && charge <= self.core.ledger.large();
        let stored = is_small && self.attempt(&mut pending, condition, &mut plea, &mut grant, &mut 0);
        if !stored && !matches!(plea.need, Need::Nothing) {
            return self.persist(pending, condition, plea, grant);
        }
        pending.conclude();
        self.core.after_write(charge);
        Ok(stored)
    }

    /// Returns whether the entry was stored. If not, the plea says why.
    ///
    /// Nothing that is called out of line gets `pending`, which therefore stays in registers.
    #[inline(always)]
    fn attempt<D: Draft>(
        &self,
        pending: &mut Pending<'_, '_, D>,
        condition: Condition<'_>,
        plea: &mut Plea,
        grant: &mut Grant<'_>,
        saved: &mut usize,
    ) -> bool {
        let _cut;
        let Ok(mut lane) = pending.place(saved).map_err(|shortfall| plea.need = Need::Memory(shortfall))
        else {
            return false;
        };
        let mut shard = self.index.lock(pending.hash, &mut lane);
        // Letting go of the lane runs the user's code, which may need the room that we hold.
        if self.put(&mut shard, pending, condition, plea, grant).is_some() {
            _cut = self.cut_off_load(pending.hash, condition);
            drop(shard);
            grant.release();
            return true;
        }
        std::hint::cold_path();
        grant.withdraw(&mut shard);
        drop(shard);
        pending.pause(&mut lane);
        match plea.need {
            Need::Nothing => grant.release(),
            _ => lane.keep_destructors(),
        }
        false
    }

    #[inline(always)]
    fn put<D: Draft>(
        &self,
        shard: &mut Locked<'_, '_>,
        pending: &mut Pending<'_, '_, D>,
        condition: Condition<'_>,
        plea: &mut Plea,
        grant: &mut Grant<'_>,
    ) -> Option<()> {
        let (home, charge, header) = (shard.home(pending.hash), pending.footprint.charge, pending.header());
        // This comes first: a load that is still live after its birth was read is older than any
        // invalidation of a tag that could cut it off.
        if !header.is_plain() {
            self.enter_extras(pending.item());
        }
        let old = shard.find(&pending.probe(), home);
        if !self.allows(condition, old.as_ref().map(Resident::item)) {
            return plea.lack(Need::Nothing);
        } else if header.is_timed() && !home.table().build().timed && !plea.making_do {
            return plea.lack(Need::Table { timed: true });
        }
        if let Some(old) = old {
            let is_alike = !(header.is_absent() | old.item().header().is_absent());
            let old = if is_alike && charge <= old.charge() + old.spare_bytes() {
                Some(old)
            } else {
                let slot = old.into_slot();
                self.make_room_to_replace(shard, grant, slot, charge, header)
                    .map_or_else(|need| plea.lack(need), Some)?
            };
            if let Some(old) = old {
                old.replace(pending);
                grant.skim_bytes(shard);
                return Some(());
            }
        }
        self.make_room_for_new(shard, grant, plea, home, charge, header)?.fill(pending);
        Some(())
    }

    /// Goes on after a first attempt, or in place of one.
    #[cold]
    #[inline(never)]
    fn persist<D: Draft>(
        &self,
        mut pending: Pending<'_, '_, D>,
        condition: Condition<'_>,
        mut plea: Plea,
        grant: Grant<'_>,
    ) -> Result<bool, Box<Error>> {
        let (hash, charge) = (pending.hash, pending.footprint.charge);
        let mut supplies = Supplies::new(self, charge, grant);
        let stored = loop {
            let provided = match plea.need {
                Need::Nothing => break Ok(false),
                Need::Advance if charge <= self.core.ledger.large() => Ok(()),
                Need::Table { timed } => {
                    self.refit(hash, timed, &mut supplies).map(|done| plea.making_do = !done)
                }
                Need::Claim(bytes) => {
                    self.press_claim(&mut supplies.grant, bytes, hash);
                    Ok(())
                }
                need => supplies.provide(need),
            };
            if let Err(refusal) = provided {
                self.remove(&pending.probe(), condition);
                break refusal.into_result().inspect_err(|error| self.note_failed_write(error));
            }
            match supplies.place_run(&mut pending) {
                Ok(true) => {
                    if self.attempt(
                        &mut pending,
                        condition,
                        &mut plea,
                        &mut supplies.grant,
                        &mut supplies.saved,
                    ) {
                        break Ok(true);
                    }
                }
                Ok(false) => plea.need = Need::Value,
                Err(shortfall) => plea.need = Need::Memory(shortfall),
            }
        };
        drop(supplies);
        pending.conclude();
        drop(pending);
        self.core.after_write(if stored.is_ok() { charge } else { 0 });
        stored.map_err(Box::new)
    }

    /// `insert`, compiled for bytes with no extras and no condition.
    #[inline(never)]
    pub(crate) fn insert_bare(&self, key: &[u8], value: &[u8]) -> Result<(), Box<Error>> {
        let hash = self.index.prepare(&BytesProbe(key));
        self.insert(BytesDraft::new(key, value, None)?, hash, Condition::Always, None).map(drop)
    }

    /// Returns `None` if the condition does not hold, and otherwise whether there was a fresh value.
    #[inline]
    pub(crate) fn remove<P: Probe>(&self, key: &P, condition: Condition<'_>) -> Option<bool> {
        let hash = key.hash(&self.index.hasher);
        self.index.prefetch_bucket(hash);
        let (_cut, mut grant);
        grant = self.grant();
        let mut lane = self.core.memory.lane();
        let mut shard = self.index.lock(hash, &mut lane);
        let old = shard.find(key, shard.home(hash));
        if !self.allows(condition, old.as_ref().map(Resident::item)) {
            return None;
        }
        let fresh = old.as_ref().map(|old| self.is_fresh(old.item()));
        old.into_iter().for_each(|old| old.remove(hash, Cause::Removed));
        _cut = self.cut_off_load(hash, condition);
        let Some(fresh) = fresh else { return Some(false) };
        grant.skim(&mut shard, Room::default());
        let (rattles, emptied) = (shard.contents().rattles_in(shard.table().buckets()), shard.len() == 0);
        drop(shard);
        drop((grant, lane));

        if emptied {
            self.core.ask_to_tidy(self); // Not now: the next write would need the table again.
        } else if rattles {
            self.shrink(hash);
        }
        self.core.after_write(0);
        Some(fresh)
    }

    #[inline(always)]
    fn allows(&self, condition: Condition<'_>, old: Option<Item<'_>>) -> bool {
        match condition {
            Condition::Always => true,
            Condition::Holds { address, fresh } => {
                old.is_some_and(|old| old.address() == address && (!fresh || self.is_fresh(old)))
            }
            Condition::Landing(flight) => flight.is_live(self),
            Condition::Unwritten(_) => old.is_none() && !self.is_written(),
            Condition::Vacant => old.is_none_or(|old| !self.is_fresh(old)),
        }
    }

    /// Keeps a restore or a load that is under way from storing what may now be outdated, and the
    /// load from being joined. The shard is locked, and has been changed. The result must outlive the lock.
    #[inline(always)]
    fn cut_off_load(&self, hash: u64, condition: Condition<'_>) -> Cut {
        if !self.has(Features::LOADS | Features::UNWRITTEN) || matches!(condition, Condition::Unwritten(_)) {
            return None;
        }
        self.note_write();
        let concerned = self.has(Features::LOADS) && !matches!(condition, Condition::Landing(_));
        if concerned { self.core.flights.cut_off(self, hash) } else { None }
    }

    /// Does what an item with a lifetime or tags needs done under the lock that publishes it.
    #[inline(never)]
    fn enter_extras(&self, item: Item<'_>) {
        item.end().inspect(|&end| self.book(end));
        if !item.header().has_deadline_alone() {
            item.extras().1.first().inspect(|born| born.set(self.birth()));
        }
    }
}
