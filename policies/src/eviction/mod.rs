//! W-TinyLFU for a bucketed hash table, with no lists and 16 bits per slot.
//!
//! Entries are ranked by their *wait*: idle time × size / uses. Time is counted in misses (in
//! their bytes, when bytes are what is scarce), so it stands still while everything hits.
//!
//! - A hit restamps its slot and adds a use, at most once per tick. It touches nothing else.
//! - A hand sweeps the buckets, and offers each one's worst entry to a small pool of victims.
//! - A missed key joins the main region if its history says that it waits less than the victim.
//!   Any other gets a stay in a FIFO window, to earn a hit.
//! - The window grows when a longer one would have kept an admitted key, and shrinks when a
//!   would-be victim is hit.
//!
//! Most missed keys have no history. Such a key costs one look at a line of history, one place in
//! the window and one ghost. All else is done for keys that return, or once for several arrivals.
//!
//! The policy's memory lies in the caller's [`Table`], so that it is counted and freed with it.

mod balance;
mod census;
mod hand;
mod history;
mod rank;
mod shard;
mod state;
mod window;

use balance::Balance;
use census::Census;
use hand::Hand;
pub use history::{HistoryLine, inherit_history};
use history::{Past, Place};
use rank::{Scale, Wait};
pub use shard::{Fingerprint, LANES, MAX_BUCKETS, Situation, Slot, Table};
use state::{BYTES_PER_WEIGHT, Zone};
pub use state::{Heat, Size, State, Tick};
use window::Window;

use crate::Word;

/// Ticks per cacheful of misses.
pub const TICKS: u64 = 8;

/// Evicting several entries at once overlaps the waits for their memory.
pub const MAX_VICTIMS: usize = 8;
/// A shard evicts one ahead of need for each so many entries, which leaves a thousandth of it unused on average.
const ENTRIES_PER_AHEAD: usize = 512;
/// Where entries are counted, only a shard of this many does so, so that a small tenant holds exactly its number.
const AHEAD_FROM: usize = 3072;
/// No more victims are added once they come to about this many bytes.
const AHEAD_BYTES: usize = 16 << 10;

/// The most pairs of buckets that are searched for a better victim than the one in hand.
const MAX_SEARCH: usize = 128;
/// Mistaken fingerprints seldom come in longer runs than this.
const MAX_DOUBTS: u8 = 8;
/// The hand's least pace is a bucket in each round. It must lap the table before ages can wrap.
const ARRIVALS_PER_ROUND: u16 = 8;
/// After this many arrivals with no eviction, no shard is crowded.
const LONG_AGO: u16 = 1 << 15;

/// The verdict on a missed key, between [`Policy::arrive`] and [`Policy::settle`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Arrival {
    state: State,
    /// Whether [`Policy::remembered_entries`] more would have made it a hit.
    pub avoidable: bool,
}

/// The policy of one shard.
#[derive(Clone, Debug)]
pub struct Policy {
    hand: Hand,
    window: Window,
    balance: Balance,
    census: Census,
    /// The places that the window should have. It is at least 1.
    places: u16,
    /// About the median wait of the main region's recent victims.
    standard: Wait,
    /// The returns that are yet to be put down to mistaken fingerprints.
    doubts: u8,
    /// Whether the hand has moved in this round.
    sampled: bool,
    /// The counts wrap.
    evictions: u8,
    arrivals: u16,
    /// What `arrivals` was at the last eviction, but never much more than `LONG_AGO` behind.
    evicted_at: u16,
}

// Every tenant has one, however idle.
const _: () = assert!(size_of::<Policy>() <= 96);

impl Default for Policy {
    fn default() -> Self {
        Self {
            hand: Hand::default(),
            window: Window::default(),
            balance: Balance::default(),
            census: Census::default(),
            places: 1,
            standard: Wait::default(),
            doubts: 0,
            sampled: false,
            evictions: 0,
            arrivals: 0,
            evicted_at: LONG_AGO.wrapping_neg(),
        }
    }
}

impl Policy {
    /// The lines of history that a table of `buckets` keeps.
    #[inline]
    pub fn history_lines(buckets: usize) -> usize {
        history::lines(buckets)
    }

    /// All that such a table keeps for the policy.
    pub fn bytes(buckets: usize) -> usize {
        history::lines(buckets) * size_of::<HistoryLine>() + buckets * size_of::<Word>()
    }

    /// About how many evicted keys a table of `buckets` remembers. Keys that return leave gaps.
    pub fn remembered_entries(buckets: usize) -> usize {
        history::lines(buckets) * history::GHOSTS_PER_LINE * 3 / 4
    }

    /// Whether the shard has had to evict lately.
    #[inline]
    pub fn is_crowded(&self, entries: usize) -> bool {
        usize::from(self.calm()) <= entries / 8 + 8
    }

    /// Judges a missed key whose entry takes `bytes`.
    #[inline(always)]
    pub fn arrive(&mut self, table: &impl Table, at: Situation, key: Fingerprint, bytes: usize) -> Arrival {
        let size = Size::of(bytes);
        if at.by_size {
            self.census.count(size);
        }
        self.arrivals = self.arrivals.wrapping_add(1);
        if self.arrivals.is_multiple_of(ARRIVALS_PER_ROUND) {
            self.do_round(table, at);
        }

        match Place::new(key, table).recall(at.now) {
            Some(past) => self.judge(table, at, past, size),
            None => {
                let zone =
                    if self.beats_victim(table, at, Wait::UNKNOWN) { Zone::Main } else { Zone::Window };
                Arrival { state: State::new(at.now, 0, zone, size), avoidable: false }
            }
        }
    }

    /// Judges a key that has come back.
    #[inline(never)]
    fn judge(&mut self, table: &impl Table, at: Situation, past: Past, size: Size) -> Arrival {
        let is_believed = self.doubts == 0;
        self.doubts = self.doubts.saturating_sub(1);
        let zone = if self.beats_victim(table, at, self.scale(at).wait_of_candidate(past, size)) {
            if is_believed {
                // Among sizes far apart, a small key beats even a useful victim.
                self.balance.note_return(past, !at.by_size || self.census.current.are_alike());
            }
            Zone::Main
        } else {
            self.sample(table, at); // The next may face a worse victim.
            Zone::Window
        };
        Arrival { state: State::new(at.now, past.uses, zone, size), avoidable: is_believed }
    }

    #[inline(always)]
    fn beats_victim(&mut self, table: &impl Table, at: Situation, wait: Wait) -> bool {
        self.hand.victim(table, wait).is_some() && self.is_crowded(at.entries)
    }

    /// How many entries a shard of `entries` may evict before it needs their room.
    #[inline(always)]
    pub fn victims_ahead(entries: usize, by_size: bool) -> usize {
        if by_size || entries >= AHEAD_FROM { (entries / ENTRIES_PER_AHEAD).min(MAX_VICTIMS - 1) } else { 0 }
    }

    /// Chooses entries to evict: the window's oldest while it is over its share, otherwise the main
    /// region's worst. There is one unless the table is empty, and for an arrival there may be
    /// [more](Self::victims_ahead). `take` returns each one's state. The caller must evict them all, and may be given one twice.
    #[inline(always)]
    pub fn choose_victims(
        &mut self,
        table: &impl Table,
        at: Situation,
        arrival: Option<&Arrival>,
        mut take: impl FnMut(Slot) -> State,
    ) {
        let ahead = Self::victims_ahead(at.entries, at.by_size);
        let (keep, more) = match arrival {
            None => (self.places_for(table, at), 0),
            Some(arrival) if arrival.state.is_in(Zone::Main) => (self.places, ahead),
            // What a large newcomer needs beyond one victim is at the window's expense.
            Some(_) if self.calm() == 0 => (0, 0),
            Some(_) => (self.places - 1, ahead),
        };
        let (least_stay, mut weight) = (if keep > 0 { self.balance.least_stay() } else { 0 }, 0);
        for _ in 0..more + 1 {
            let victim =
                self.window_victim(table, at, keep, least_stay).or_else(|| self.main_victim(table, at));
            let Some(slot) = victim else { return };
            weight += take(slot).size().weight() as usize;
            if weight * BYTES_PER_WEIGHT >= AHEAD_BYTES {
                return;
            }
        }
    }

    /// A place outlasts an entry that was hit and then evicted, and may lead to a later one in the
    /// same slot. So one that is too young for the head of the window goes to its tail instead.
    #[inline(always)]
    fn window_victim(
        &mut self,
        table: &impl Table,
        at: Situation,
        keep: u16,
        least_stay: u16,
    ) -> Option<Slot> {
        let (mut slot, mut state) = self.window.pop(table, keep.into())?;
        if state.age(at.now) < least_stay {
            self.window.push(table, slot);
            (slot, state) = self.window.pop(table, keep.into())?;
        }
        self.balance.note_stay(state.age(at.now));
        Some(slot)
    }

    /// Two samples for each victim keep the pool full, but not choosy when one arrival needs many
    /// victims. So the hand also goes on for a while if the best is far below the usual standard.
    #[inline(never)]
    fn main_victim(&mut self, table: &impl Table, at: Situation) -> Option<Slot> {
        for searched in 0..=table.buckets() {
            let victim = self.hand.victim(table, Wait::default());
            self.sample(table, at);
            self.sample(table, at);
            self.standard = match victim {
                Some((_, wait)) if wait >= self.standard.half() => self.standard.nudged_towards(wait),
                Some((_, wait)) if searched >= MAX_SEARCH.min(table.buckets()) => {
                    Wait(wait.0.midpoint(self.standard.0))
                }
                _ => continue,
            };
            return victim.map(|(slot, _)| slot).inspect(|&slot| self.hand.release(table, slot));
        }
        self.window.pop(table, 0).map(|(slot, _)| slot)
    }

    /// Records the eviction of a key that had `state`.
    #[inline(always)]
    pub fn evicted(&mut self, table: &impl Table, key: Fingerprint, state: State) {
        self.evicted_at = self.arrivals;
        self.evictions = self.evictions.wrapping_add(1);
        Place::new(key, table).record(state, self.evictions);
    }

    /// Takes in an arrival that is about to occupy the vacant `slot`, and returns its state.
    #[inline(always)]
    pub fn settle(&mut self, table: &impl Table, arrival: Arrival, slot: Slot) -> State {
        if arrival.state.is_in(Zone::Window) {
            if self.window.is_full(table) {
                self.window.release(table, self.window.len() - 1);
            }
            self.window.push(table, slot);
        }
        arrival.state
    }

    /// Takes in an entry of `bytes` that had `heat` in another cache, and returns its state. It skips
    /// admission.
    pub fn restore(&mut self, at: Situation, heat: Heat, bytes: usize) -> State {
        self.census.count(Size::of(bytes));
        self.census.review(at.weight());
        let used = Tick(at.now.0.wrapping_sub(heat.idle.min(state::MAX_AGE as u8)));
        State::new(used, heat.uses.into(), Zone::Main, Size::of(bytes))
    }

    /// A policy for a new table, with what this one has learnt. Move entries in with [`Self::adopt`].
    pub fn successor(&self) -> Self {
        Self { hand: Hand::default(), window: Window::default(), census: self.census.clone(), ..*self }
    }

    /// The window's entries, oldest first. A slot may appear twice.
    pub fn window<'a>(&self, table: &'a impl Table) -> impl Iterator<Item = Slot> + 'a {
        let mut window = self.window;
        std::iter::from_fn(move || window.pop(table, 0)).map(|(slot, _)| slot)
    }

    /// Takes in an entry from an earlier table, and returns the state to give its new `slot`.
    /// Those of the [window](Self::window) must come in its order.
    #[inline]
    pub fn adopt(&mut self, table: &impl Table, slot: Slot, state: State) -> State {
        if state.is_in(Zone::Window) && !self.window.is_full(table) {
            self.window.push(table, slot);
            return state;
        }
        state.moved_to(Zone::Main)
    }

    /// The arrivals since the last eviction.
    #[inline(always)]
    fn calm(&self) -> u16 {
        self.arrivals.wrapping_sub(self.evicted_at)
    }

    #[inline(always)]
    fn scale(&self, at: Situation) -> Scale {
        let Census { current, typical, .. } = self.census;
        Scale { now: at.now, recency: self.balance.share(), by_size: at.by_size, current, typical }
    }

    /// How many typical arrivals would fill the shard.
    #[inline(always)]
    fn room(&self, at: Situation) -> f32 {
        if at.by_size { at.weight() as f32 / f32::from(self.census.mean) } else { at.entries as u32 as f32 }
    }

    /// The places that the window's share comes to.
    #[inline(always)]
    fn places_for(&self, table: &impl Table, at: Situation) -> u16 {
        let most = Window::capacity(table).min(at.entries - at.entries / 32) as u16;
        ((self.balance.share() * self.room(at)) as u16).min(most).max(1)
    }

    /// Does what need not be done for every arrival.
    #[inline(never)]
    fn do_round(&mut self, table: &impl Table, at: Situation) {
        self.census.review(at.weight());
        if !self.sampled {
            self.sample(table, at);
        }
        self.sampled = false;
        // Doubting twice as many returns as are mistaken leaves a scan with none.
        if self.arrivals.is_multiple_of(history::MISTAKEN_EVERY / 2) {
            self.doubts = (self.doubts + 1).min(MAX_DOUBTS);
            self.evicted_at = self.arrivals.wrapping_sub(self.calm().min(LONG_AGO));
        }

        let before = self.places_for(table, at);
        self.places = if self.balance.settle(self.room(at)) { self.places_for(table, at) } else { before };

        // The window's excess joins the main region unopposed. But what was left by evicting one
        // large entry, or several at once, stays to make way for the next.
        let mut keep = usize::from(self.places);
        if self.window.len() > keep {
            if (at.by_size || at.entries >= AHEAD_FROM) && self.is_crowded(at.entries) {
                keep += self.window.len().saturating_sub(keep.max(before.into()));
            }
            self.window.release(table, keep);
        }
    }

    /// Moves the hand. It watches one entry in each bucket, so a rescue stands for more in a fuller
    /// table. Hits are weighed per byte, so it also does the smaller the entry is, against those that arrive.
    #[inline(never)]
    fn sample(&mut self, table: &impl Table, at: Situation) {
        self.sampled = true;
        if let Some(size) = self.hand.advance(table, self.scale(at)) {
            let mut entries = at.entries as u32 as f32 / table.buckets() as f32;
            if at.by_size {
                entries *= (self.census.typical.weight() as f32 / size.weight() as f32).min(8.0);
            }
            self.balance.note_rescue(entries);
        }
    }
}
