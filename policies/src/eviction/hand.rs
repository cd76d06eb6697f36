//! The search for victims in the main region.

use super::state::{Scale, State, Wait, Zone};
use super::{LANES, Slot, Table};

/// Victims kept between misses, so that one bucket per miss is sample enough.
const POOL: usize = 8;

/// Sweeps the table a bucket at a time, and keeps the worst entries that it has seen.
#[derive(Clone, Debug, Default)]
pub(super) struct Hand {
    /// Wait when sampled above slot, best victim first, 0 for none. An entry that is no longer
    /// watched has been hit or removed, and is skipped.
    pool: [u32; POOL],
    bucket: u16,
}

/// Entries that were hit while they were the next to go.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rescues {
    pub(super) count: u16,
    /// The sum of their `Size`s.
    pub(super) sizes: u16,
}

impl Hand {
    /// Visits one bucket, and offers its worst main entry to the pool.
    #[inline]
    pub(super) fn advance(&mut self, table: &impl Table, scale: Scale) -> Rescues {
        let bucket = usize::from(self.bucket);
        self.bucket = if bucket + 1 == table.buckets() { 0 } else { self.bucket + 1 };
        table.prefetch_bucket(self.bucket.into());

        // These loops have no branches, and compile to a few vector instructions.
        let before = table.states(bucket);
        let mut after = before.map(|state| state.swept(scale.now));
        let (mut rescues, mut worst) = (Rescues::default(), 0);
        for lane in 0..LANES {
            let rescued = u16::from(before[lane].is_in(Zone::Rescued));
            rescues.count += rescued;
            rescues.sizes += rescued * before[lane].size().0;
            let state = after[lane];
            let main = (state != State::default()) & !state.is_in(Zone::Window);
            let rank = state.wait(scale).0 & !(LANES as i16 - 1) | lane as i16;
            worst = worst.max(rank * i16::from(main));
        }

        let mut offer = 0;
        if worst != 0 {
            let lane = worst as usize % LANES;
            after[lane] = after[lane].moved_to(Zone::Watched);
            offer = (worst as u32 & !(LANES as u32 - 1)) << 16 | u32::from(Slot::new(bucket, lane).0);
        }
        // Storing only what changed lets readers keep the bucket's cache line.
        let mut changed =
            (0..LANES).fold(0u32, |mask, lane| mask | u32::from(before[lane] != after[lane]) << lane);
        while changed != 0 {
            let lane = changed.trailing_zeros() as usize % LANES;
            table.set_state(Slot::new(bucket, lane), after[lane]);
            changed &= changed - 1;
        }
        for held in &mut self.pool {
            (*held, offer) = (offer.max(*held), offer.min(*held));
        }
        rescues
    }

    /// The best victim in the pool, and its wait now.
    #[inline]
    pub(super) fn victim(&mut self, table: &impl Table, scale: Scale) -> Option<(Slot, Wait)> {
        while let Some(slot) = self.peek() {
            let state = table.state(slot);
            if state.is_in(Zone::Watched) {
                return Some((slot, state.wait(scale)));
            }
            self.pop();
        }
        None
    }

    /// The head of the pool, which may have been hit since.
    #[inline]
    pub(super) fn peek(&self) -> Option<Slot> {
        (self.pool[0] != 0).then_some(Slot(self.pool[0] as u16))
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.pool.copy_within(1.., 0);
        self.pool[POOL - 1] = 0;
    }
}
