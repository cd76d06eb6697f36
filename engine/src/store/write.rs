//! Inserting and removing.
//!
//! A write is an *attempt*, made under one lane and one shard's lock. It evicts from its own shard
//! if it should. When it needs anything else, it lets go of both, gets that as
//! [`Supplies`](super::supplies::Supplies), and tries again.

use std::sync::atomic::Ordering::Relaxed;

use floodwall_policies::eviction::{Arrival, Slot, TICKS, Tick};
use floodwall_policies::sizing;

use super::Store;
use super::account::{Room, Scarce};
use super::supplies::{Need, Supplies};
use crate::Error;
use crate::raw::draft::{Draft, Pending};
use crate::raw::probe::Probe;
use crate::raw::shard::Locked;

/// An insert in progress.
struct Write<'a, D: Draft> {
    store: &'a Store,
    pending: Pending<'a, D>,
    supplies: Supplies<'a>,
    /// The policy is asked once, since that uses up the key's history.
    arrival: Option<Arrival>,
    /// The table should have been rebuilt, and could not be.
    making_do: bool,
    /// What is left of a claim that was pressed, to go back into the shard's books.
    claim_left: usize,
}

impl Store {
    #[inline]
    pub(crate) fn insert<D: Draft>(&self, draft: D) -> Result<(), Error> {
        let hash = draft.hash(&self.index.hasher);
        self.index.prefetch(hash);
        let pending = Pending::new(&self.core.memory, draft, hash, self.index.owner as usize);
        let charge = pending.footprint.charge;
        let mut write = Write {
            store: self,
            pending,
            supplies: Supplies::new(self, charge),
            arrival: None,
            making_do: false,
            claim_left: 0,
        };

        let first = if charge > self.core.ledger.large() { Err(Need::Advance) } else { write.attempt() };
        let result = match first {
            Ok(()) => write.finish(),
            Err(need) => write.persist(need),
        };
        self.core.after_write(charge);
        result
    }

    #[inline]
    pub(crate) fn remove<P: Probe>(&self, key: &P) -> bool {
        let hash = key.hash(&self.index.hasher);
        self.index.prefetch_bucket(hash);
        let mut grant = self.grant();
        let mut lane = self.core.memory.lane();
        let mut shard = self.index.lock(hash, &mut lane);
        let Some(slot) = shard.find(key, hash) else { return false };
        shard.remove(slot, hash);
        grant.skim(&mut shard);
        let (rattles, emptied) = (shard.contents().rattles_in(shard.table().buckets()), shard.len() == 0);
        drop(shard);
        drop((lane, grant));

        if emptied {
            self.core.ask_to_tidy(self); // Not now: the next write would need the table again.
        } else if rattles {
            self.shrink(hash);
        }
        self.core.after_write(0);
        true
    }

    /// Counts a new entry towards the tenant's time, which ticks `TICKS` times per cacheful of them.
    #[inline(always)]
    fn pass_time(&self, shard: &mut Locked<'_, '_>, charge: usize) {
        let (len, bytes) = (shard.len(), shard.totals().charge);
        let books = shard.books();
        let (own, whole) = if books.short_of_entries { (1, len) } else { (charge, bytes) };
        let untimed = books.untimed as usize + own;
        books.untimed = untimed as u32;
        if untimed > (whole / 32).min(1 << 30) {
            books.untimed = 0;
            self.advance_time(shard, untimed as f32 / whole as f32);
        }
    }

    /// Moves time on for new entries that amount to `part` of this shard.
    fn advance_time(&self, shard: &Locked<'_, '_>, part: f32) {
        let mut shards = (1 << shard.prefix().depth) as f32;
        if !shard.contents().crowded {
            // A cacheful is what the tenant could have, not the little that it has so far.
            let by_bytes = self.account.limit().min(self.core.ledger.budget()) as f32 / shard.used() as f32;
            shards = shards.max(by_bytes.min(self.account.max_entries() as f32 / shard.len() as f32));
        }
        let step = ((part * TICKS as f32 / shards).min(1.0) * (1u64 << 32) as f32) as u64;
        self.index.set_now(Tick((self.progress.fetch_add(step, Relaxed).wrapping_add(step) >> 32) as u8));
    }
}

impl<D: Draft> Write<'_, D> {
    #[inline(always)]
    fn attempt(&mut self) -> Result<(), Need> {
        let mut lane = self.pending.place(&mut self.supplies.saved).map_err(Need::Memory)?;
        let mut shard = self.store.index.lock(self.pending.hash, &mut lane);
        if self.claim_left > 0 {
            shard.books().claim =
                shard.books().claim.saturating_add(std::mem::take(&mut self.claim_left) as u32);
        }
        let result = self.put(&mut shard);
        if result.is_ok() {
            self.supplies.grant.skim(&mut shard);
        } else {
            self.supplies.grant.withdraw(&mut shard);
            drop(shard);
            self.pending.pause(&mut lane);
        }
        result
    }

    /// Drops the parts one by one, which the compiler then knows to be spent.
    #[inline(always)]
    fn finish(self) -> Result<(), Error> {
        let Self { pending, supplies, .. } = self;
        drop(pending);
        supplies.finish();
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn persist(mut self, mut need: Need) -> Result<(), Error> {
        loop {
            let provided = match need {
                Need::Table => {
                    self.store.refit(self.pending.hash, &mut self.supplies).map(|done| self.making_do = !done)
                }
                Need::Claim(bytes) => {
                    self.claim_left = self.store.press_claim(&mut self.supplies.grant, bytes);
                    Ok(())
                }
                need => self.supplies.provide(need),
            };
            if let Err(refusal) = provided {
                self.store.remove(self.pending.probe());
                return refusal.into_result();
            }
            match self.attempt() {
                Ok(()) => return Ok(()),
                Err(next) => need = next,
            }
        }
    }

    #[inline(always)]
    fn put(&mut self, shard: &mut Locked<'_, '_>) -> Result<(), Need> {
        if let Some(slot) = shard.find(self.pending.probe(), self.pending.hash)
            && self.make_room(shard, Some(slot))?
        {
            shard.replace(&mut self.pending, slot);
            return Ok(());
        }

        let buckets = shard.table().buckets();
        if buckets == 0 {
            return Err(Need::Table);
        }
        let arrival = match self.arrival {
            Some(arrival) => arrival,
            None => *self.arrival.insert(shard.arrive(self.pending.hash, self.pending.footprint.charge)),
        };
        let len = shard.len();
        self.make_room(shard, None)?;
        if self.making_do {
            if shard.len() >= sizing::capacity(buckets) {
                shard.evict(Some(&arrival));
            }
        } else if (shard.len() == len && shard.contents().fills(buckets))
            || Store::has_misfit(shard, 1 + len - shard.len())
        {
            return Err(Need::Table);
        }
        shard.insert(&mut self.pending, arrival);
        self.store.pass_time(shard, self.pending.footprint.charge);
        if arrival.avoidable_misses > 0 {
            self.store.note_avoidable_misses(shard, arrival.avoidable_misses.into());
        }
        Ok(())
    }

    /// Funds the shard for our entry, in place of the one in `old` if there is one. Returns `false`,
    /// with the job unfinished, if that one was itself evicted.
    #[inline(always)]
    fn make_room(&mut self, shard: &mut Locked<'_, '_>, old: Option<Slot>) -> Result<bool, Need> {
        let (charge, freed) = (self.pending.footprint.charge, old.map_or(0, |slot| shard.charge(slot)));
        let entries = usize::from(old.is_none());
        loop {
            let total = Room { bytes: shard.used() + charge - freed, entries: shard.len() + entries };
            let Err(scarce) = self.supplies.grant.fund(shard, total) else { return Ok(true) };
            shard.books().note_scarce(scarce == Scarce::Entries);

            let room = Room { bytes: charge.saturating_sub(freed), entries };
            self.store.may_evict_from(shard, scarce, room)?;
            match shard.evict(self.arrival.as_ref()) {
                None => return Err(Need::Room(room)),
                victim if victim == old => return Ok(false),
                _ => {}
            }
        }
    }
}
