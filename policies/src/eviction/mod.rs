//! W-TinyLFU for a bucketed hash table, with no lists and 16 bits per slot.
//!
//! Entries are ranked by their *wait*: idle time × size / uses. Time is counted in misses, so it
//! stands still while everything hits.
//!
//! - A hit restamps its slot and adds a use, at most once per tick. It touches nothing else.
//! - A hand looks at one bucket per miss, and offers its worst entry to a small pool of victims.
//! - A missed key joins the main region if its history says that it waits less than the victim.
//!   Any other gets a stay in a FIFO window, to earn a hit.
//! - The window grows when a longer one would have kept an admitted key, and shrinks when a
//!   would-be victim is hit.
//!
//! The policy's memory lies in the caller's [`Table`], so that it is counted and freed with it.

mod hand;
mod history;
mod state;
mod window;

use hand::Hand;
use history::Place;
pub use history::inherit_history;
pub use state::{Size, State, Tick};
use state::{Wait, Zone};
use window::Window;

/// The states that are examined together. A bucket has at most this many slots.
pub const LANES: usize = 8;
/// The most buckets whose slots can be numbered.
pub const MAX_BUCKETS: usize = (1 << 16) / LANES;
/// Ticks per cacheful of misses.
pub const TICKS: u64 = 8;

/// The window's target moves in `1 / UNIT` entries: up by `GROW[gap]`, down by `SHRINK`.
const UNIT: u32 = 8;
const GROW: [u8; 8] = [8, 8, 4, 4, 2, 2, 1, 1];
const SHRINK: u32 = 5;

/// A slot's number within its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u16);

impl Slot {
    /// The slot in `lane` of `bucket`.
    #[inline]
    pub fn new(bucket: usize, lane: usize) -> Self {
        Self((bucket * LANES + lane) as u16)
    }

    /// Its bucket.
    #[inline]
    pub fn bucket(self) -> usize {
        usize::from(self.0) / LANES
    }

    /// Its place in the bucket.
    #[inline]
    pub fn lane(self) -> usize {
        usize::from(self.0) % LANES
    }
}

/// The hash of a key, as the history needs it.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    /// Where the key lies within the table's range of hashes.
    pub position: u32,
    /// Bits that are independent of `position`. The upper 48 are used.
    pub bits: u64,
}

/// A shard's table, as the policy sees it. Readers may apply [`State::hit`] at any moment; losing
/// such a hit to `set_state` is harmless.
pub trait Table {
    /// The number of buckets, from 1 to [`MAX_BUCKETS`].
    fn buckets(&self) -> usize;
    /// The states of a bucket's slots. Vacant and missing slots have the default state.
    fn states(&self, bucket: usize) -> [State; LANES];
    /// The state of one slot.
    fn state(&self, slot: Slot) -> State;
    /// Changes the state of an occupied slot.
    fn set_state(&self, slot: Slot, state: State);
    /// One of the [`Policy::words`] that the table keeps for the policy. They start as zeros.
    fn word(&self, index: usize) -> u64;
    /// Changes one of those words.
    fn set_word(&self, index: usize, word: u64);
    /// A hint that a bucket will be read soon.
    fn prefetch_bucket(&self, _bucket: usize) {}
}

/// A shard at the moment of a decision.
#[derive(Clone, Copy, Debug)]
pub struct Situation {
    /// The tenant's time.
    pub now: Tick,
    /// The shard's entries.
    pub entries: usize,
    /// The bytes that they take.
    pub bytes: usize,
    /// Whether bytes are what is scarce, rather than the number of entries.
    pub by_size: bool,
}

/// The verdict on a missed key, between [`Policy::arrive`] and [`Policy::settle`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Arrival {
    uses: u16,
    size: Size,
    admitted: bool,
    /// The misses, sampling included, that this one shows more memory would have avoided.
    pub avoidable_misses: u8,
}

/// The policy of one shard.
#[derive(Clone, Debug)]
pub struct Policy {
    hand: Hand,
    window: Window,
    /// The length that the window should have, in `1 / UNIT` entries.
    target: u32,
    /// What `target` has lost, and the window has not yet passed on to the main region.
    owed: u32,
    /// A moving average of the bytes of missed entries, times 256.
    missed_bytes: u32,
    /// Arrivals since the last eviction.
    calm: u32,
    evictions: u64,
}

impl Default for Policy {
    fn default() -> Self {
        let (hand, window) = Default::default();
        Self { hand, window, target: UNIT, owed: 0, missed_bytes: 0, calm: u32::MAX / 2, evictions: 0 }
    }
}

impl Policy {
    /// The words that a table of `buckets` keeps for the policy.
    #[inline]
    pub fn words(buckets: usize) -> usize {
        history::lines(buckets) * history::LINE_WORDS + Window::words(buckets)
    }

    /// The first word of the cache line that holds a key's history.
    #[inline]
    pub fn history_word(key: Fingerprint, buckets: usize) -> usize {
        Place::new(key, buckets).first_word()
    }

    /// The number of further entries that [`Arrival::avoidable_misses`] speaks for.
    pub fn shadowed_entries(buckets: usize) -> usize {
        history::lines(buckets) * history::SHADOWED_PER_LINE
    }

    /// Whether the shard has had to evict lately.
    #[inline]
    pub fn is_crowded(&self, entries: usize) -> bool {
        self.calm as usize <= entries / 8 + 8
    }

    /// Judges a missed key whose entry takes `bytes`.
    #[inline]
    pub fn arrive(&mut self, table: &impl Table, at: Situation, key: Fingerprint, bytes: usize) -> Arrival {
        let sample = bytes.min(1 << 22) as u32;
        self.missed_bytes = match self.missed_bytes {
            0 => sample << 8,
            mean => mean - (mean >> 8) + sample,
        };
        self.calm = self.calm.wrapping_add(1);
        let crowded = self.is_crowded(at.entries);
        // With no victim to find, the hand need only keep ages from wrapping.
        if crowded || self.calm.is_multiple_of(4) {
            self.sample(table, at);
        }

        let (past, size) = (Place::new(key, table.buckets()).recall(table, at.now), Size::of(bytes));
        let bar = if crowded { self.hand.victim(table, at.now, at.by_size) } else { None };
        let admitted = bar.is_some_and(|(_, bar)| Wait::new(past.gap, past.uses, size, at.by_size) < bar);
        if admitted {
            // A key worth keeping, that a longer window would have kept.
            self.target += u32::from(GROW.get(usize::from(past.gap)).copied().unwrap_or(0));
        }
        self.bound_target(table, at);
        Arrival {
            uses: past.uses,
            size,
            admitted,
            avoidable_misses: u8::from(past.shadowed) * history::SHADOW_SAMPLING as u8,
        }
    }

    /// Chooses an entry to evict: the window's oldest if it is over its length, otherwise the main
    /// region's worst. The caller must evict it. Returns `None` only for an empty table.
    #[inline]
    pub fn victim(&mut self, table: &impl Table, at: Situation, arrival: Option<&Arrival>) -> Option<Slot> {
        if let Some(slot) = self.pop_window(table, self.keep(arrival)) {
            return Some(slot);
        }
        for _ in 0..=table.buckets() {
            let victim = self.hand.victim(table, at.now, at.by_size);
            if let Some((slot, _)) = victim {
                // Sampling again keeps the pool choosy when most misses take from it.
                self.sample(table, at);
                return Some(slot);
            }
            self.sample(table, at);
        }
        self.pop_window(table, 0)
    }

    /// The slots that the next evictions are likely to take, for prefetching.
    #[inline]
    pub fn likely_victims(&self, table: &impl Table) -> [Option<Slot>; 2] {
        [self.window.get(table, 0), self.hand.peek()]
    }

    /// Records the eviction of a key that had `state`.
    #[inline]
    pub fn evicted(&mut self, table: &impl Table, key: Fingerprint, state: State) {
        self.calm = 0;
        self.evictions += 1;
        Place::new(key, table.buckets()).record(table, state, self.evictions);
    }

    /// Takes in an arrival that is about to occupy the vacant `slot`, and returns its state.
    #[inline]
    pub fn settle(&mut self, table: &impl Table, at: Situation, arrival: Arrival, slot: Slot) -> State {
        // The window's excess joins the main region unopposed only if that has room for it. The
        // excess left by evicting one large entry stays, to make way for the next.
        let full = self.window.len() == Window::capacity(table.buckets());
        if full || self.owed >= UNIT || !self.is_crowded(at.entries) {
            self.owed = self.owed.saturating_sub(UNIT);
            if let Some(oldest) = self.pop_window(table, self.keep(Some(&arrival))) {
                table.set_state(oldest, table.state(oldest).moved_to(Zone::Main));
            }
        }
        if !arrival.admitted {
            self.window.push(table, slot);
        }
        State::new(
            at.now,
            arrival.uses,
            if arrival.admitted { Zone::Main } else { Zone::Window },
            arrival.size,
        )
    }

    /// A policy for a new table that takes over `share` of this one's entries, or this one's and
    /// its sibling's. Move the entries in with [`Self::adopt`].
    pub fn successor(&self, share: f32) -> Self {
        let target = ((self.target as f32 * share) as u32).max(UNIT);
        Self { hand: Hand::default(), window: Window::default(), target, owed: 0, ..*self }
    }

    /// The window's entries, oldest first. A slot may appear twice.
    pub fn window<'a>(&self, table: &'a impl Table) -> impl Iterator<Item = Slot> + 'a {
        let window = self.window;
        (0..window.len())
            .filter_map(move |nth| window.get(table, nth))
            .filter(|&slot| table.state(slot).is_in(Zone::Window))
    }

    /// Takes in an entry from an earlier table, and returns the state to give its new `slot`.
    /// Those of the [window](Self::window) must come in its order.
    #[inline]
    pub fn adopt(&mut self, table: &impl Table, slot: Slot, state: State) -> State {
        if state.is_in(Zone::Window) && self.window.len() < Window::capacity(table.buckets()) {
            self.window.push(table, slot);
            return state;
        }
        state.moved_to(Zone::Main)
    }

    /// The length that the window may have before `arrival` is added.
    #[inline]
    fn keep(&self, arrival: Option<&Arrival>) -> usize {
        (self.target / UNIT) as usize - usize::from(arrival.is_some_and(|arrival| !arrival.admitted))
    }

    /// The oldest entry not hit in the window, if that is longer than `keep`.
    #[inline]
    fn pop_window(&mut self, table: &impl Table, keep: usize) -> Option<Slot> {
        while self.window.len() > keep {
            let slot = self.window.pop(table)?;
            if table.state(slot).is_in(Zone::Window) {
                return Some(slot);
            }
        }
        None
    }

    /// A rescue is a hit that a smaller main region would have lost. It argues for as much memory
    /// as a ghost's return does, which is more of the window's entries the smaller the rescued is.
    #[inline]
    fn sample(&mut self, table: &impl Table, at: Situation) {
        let rescues = self.hand.advance(table, at.now, at.by_size);
        if rescues.count > 0 {
            let mut shrink = u32::from(rescues.count) * SHRINK;
            if at.by_size {
                let missed = Size::of(self.missed_bytes as usize >> 8).0;
                shrink = (shrink << missed >> (rescues.sizes / rescues.count)).clamp(1, 8 * shrink);
            }
            shrink = shrink.min(self.target - UNIT);
            self.target -= shrink;
            self.owed += shrink;
        }
    }

    /// Keeps the window between 1/256 and 2/3 of what is scarce, and within its ring.
    #[inline]
    fn bound_target(&mut self, table: &impl Table, at: Situation) {
        let entries = match at.by_size {
            true => (at.bytes as f32 * 256.0 / self.missed_bytes as f32) as u32,
            false => at.entries as u32,
        };
        let ring = Window::capacity(table.buckets()) as u32 - 1;
        let units = entries.min(1 << 20) * UNIT;
        self.target = self.target.clamp(units / 256, units * 2 / 3).clamp(UNIT, ring * UNIT);
    }
}
