//! Making room for an entry in its own shard, which is locked.

use floodwall_policies::eviction::{Arrival, Policy, Slot, TICKS};
use floodwall_policies::sizing;

use super::account::{Grant, Room, Scarce};
use super::supplies::Need;
use super::{Condition, Store};
use crate::Cause;
use crate::raw::header::Header;
use crate::raw::probing::Stop;
use crate::raw::resident::{Resident, Vacancy};
use crate::raw::shard::{Locked, Standing};

/// Absences may take one part in this many of a tenant's room.
const ABSENCE_SHARE: usize = 128;
/// The room that is assumed for that, where there is no budget.
const UNBUDGETED_ROOM: usize = 16 << 20;

/// What an insert keeps from one attempt to the next.
pub(super) struct Plea {
    /// The policy is asked once, since that uses up the key's history.
    standing: Option<Standing>,
    /// The table should have been rebuilt, and could not be.
    pub(super) making_do: bool,
    /// Why the last attempt stored nothing.
    pub(super) need: Need,
}

impl Plea {
    #[inline(always)]
    pub(super) fn new(condition: Condition<'_>) -> Self {
        let standing =
            if let Condition::Unwritten(heat) = condition { Some(Standing::Restored(heat)) } else { None };
        Self { standing, making_do: false, need: Need::Advance }
    }

    /// Ends an attempt.
    #[inline(always)]
    pub(super) fn lack<T>(&mut self, need: Need) -> Option<T> {
        self.need = need;
        None
    }
}

impl Store {
    /// Funds an item of `charge` in place of the one in `slot`. Returns that one, unless it has had to go.
    #[inline(never)]
    pub(super) fn make_room_to_replace<'s, 'a, 'm>(
        &self,
        shard: &'s mut Locked<'a, 'm>,
        grant: &mut Grant<'_>,
        slot: Slot,
        charge: usize,
        header: Header,
    ) -> Result<Option<Resident<'s, 'a, 'm>>, Need> {
        let Some(old) = shard.resident(slot) else { return Ok(None) };
        let growth = Room { bytes: charge.saturating_sub(old.charge()), entries: 0 };
        // An absence and a value have nothing in common but their key.
        if header.is_absent() || old.item().header().is_absent() {
            shard.remove_unhashed(slot, Cause::Removed);
        }
        while shard.item(slot).is_some()
            && let total = (Room { bytes: shard.used() + growth.bytes, entries: 0 })
            && let Err(scarce) = grant.fund(shard.books(), total)
        {
            self.make_way(shard, scarce, growth, None)?;
        }
        grant.skim(shard, Room { entries: Policy::victims_ahead(shard.len(), false), ..growth });
        Ok(shard.resident(slot))
    }

    /// Funds an item of `charge` for a key that has none, and finds its slot, unless it is an absence
    /// that is not worth one.
    #[inline(always)]
    pub(super) fn make_room_for_new<'s, 'a, 'm>(
        &self,
        shard: &'s mut Locked<'a, 'm>,
        grant: &mut Grant<'_>,
        plea: &mut Plea,
        home: Stop,
        charge: usize,
        header: Header,
    ) -> Option<Vacancy<'s, 'a, 'm>> {
        let (refit, buckets) = (|| Need::Table { timed: header.is_timed() }, home.table().buckets());
        if buckets == 0 {
            return plea.lack(refit());
        }
        let standing = match plea.standing {
            _ if header.is_absent() && !self.make_way_for_absence(shard, charge) => {
                return plea.lack(Need::Nothing);
            }
            _ if header.is_absent() => Standing::Absence,
            Some(standing) => standing,
            None => Standing::New(shard.arrive(home, charge)),
        };
        plea.standing = Some(standing);
        let arrival = if let Standing::New(arrival) = standing { Some(arrival) } else { None };
        let (len, room) = (shard.len(), Room { bytes: charge, entries: usize::from(!header.is_absent()) });
        if !self.has_spare(shard, room)
            && let Err(need) = self.find_room(shard, grant, room, arrival)
        {
            return plea.lack(need);
        }
        if plea.making_do {
            if shard.len() >= sizing::capacity(buckets) {
                shard.evict(None);
            }
        } else if (shard.len() == len && shard.contents().fills(buckets))
            || Self::has_misfit(shard, 1 + len - shard.len())
        {
            return plea.lack(refit());
        }
        if let Some(arrival) = arrival {
            self.pass_time(shard, charge);
            if arrival.avoidable {
                self.note_avoidable_miss(shard);
            }
        }
        Some(shard.admit(home, charge, standing))
    }

    /// Draws on the account, and evicts, until the shard has `room` to spare.
    #[inline(never)]
    fn find_room(
        &self,
        shard: &mut Locked<'_, '_>,
        grant: &mut Grant<'_>,
        room: Room,
        arrival: Option<Arrival>,
    ) -> Result<(), Need> {
        let due = Room { entries: room.entries + Policy::victims_ahead(shard.len(), false), ..room };
        while let total = (Room { bytes: shard.used() + room.bytes, entries: shard.entries() + room.entries })
            && let Err(scarce) = grant.fund(shard.books(), total)
        {
            self.make_way(shard, scarce, room, arrival.as_ref())?;
        }
        grant.skim(shard, due);
        Ok(())
    }

    /// Reaps or evicts something from the shard, for a write that needs `room`, unless that should
    /// come from elsewhere.
    #[inline(always)]
    fn make_way(
        &self,
        shard: &mut Locked<'_, '_>,
        scarce: Scarce,
        room: Room,
        arrival: Option<&Arrival>,
    ) -> Result<(), Need> {
        shard.books().note_scarce(scarce == Scarce::Entries);
        if self.reap_here(shard) {
            return Ok(());
        } else if self.overdue(scarce).is_some() {
            return Err(Need::Reaping(scarce));
        }
        self.may_evict_from(shard, scarce, room)?;
        if shard.evict(arrival) { Ok(()) } else { Err(Need::Room(room)) }
    }

    /// Evicts absences until one of `charge` more is within their share, and returns whether it is.
    #[cold]
    fn make_way_for_absence(&self, shard: &mut Locked<'_, '_>, charge: usize) -> bool {
        let room = if self.membership.may_lend() {
            self.account.limit().min(self.core.ledger.budget())
        } else {
            UNBUDGETED_ROOM
        };
        let most = (shard.used().max(room >> shard.prefix().depth) / ABSENCE_SHARE).clamp(256, 1 << 30);
        let mut cursor = shard.books().absence_cursor;
        while charge <= most && shard.absence_bytes() + charge > most && shard.evict_absence(&mut cursor) {}
        shard.books().absence_cursor = cursor;
        charge <= most
    }

    /// Counts a new entry towards the tenant's time, which ticks `TICKS` times per cacheful of them.
    #[inline(always)]
    fn pass_time(&self, shard: &mut Locked<'_, '_>, charge: usize) {
        let (len, bytes) = (shard.len() + 1, shard.totals().charge + charge);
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
            shards = shards.max(by_bytes.min(self.account.max_entries() as f32 / (shard.len() + 1) as f32));
        }
        self.index.advance(part * TICKS as f32 / shards);
    }
}
