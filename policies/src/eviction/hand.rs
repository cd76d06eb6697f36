//! The search for victims in the main region.

use wide::{f32x4, i16x8, u32x4};

use super::rank::{Scale, States, Wait};
use super::state::{Size, State, Zone};
use super::{LANES, Slot, Table};

/// Victims kept between samples, so that a bucket or two for each is enough.
const POOL: usize = 8;

/// A *rank* is a wait with a tie-breaker in these bits. Within a bucket that is the lane. Between buckets it is their
/// number of entries, or else evicting equals would leave some buckets empty and others overflowing.
const TIE: i16 = LANES as i16 - 1;

/// Sweeps the table a bucket at a time, and keeps the worst entries that it has seen.
#[derive(Clone, Debug, Default)]
pub(super) struct Hand {
    /// Rank when sampled above slot, best victim first, 0 for none. An entry that is no longer
    /// watched has been hit or removed, and is skipped.
    pool: [u32; POOL],
    bucket: u16,
}

impl Hand {
    /// Visits one bucket, and offers its worst main entry to the pool. If the one that it
    /// offered last time has been hit since, returns that one's size.
    #[inline(always)]
    pub(super) fn advance(&mut self, table: &impl Table, scale: Scale) -> Option<Size> {
        let bucket = usize::from(self.bucket);
        self.bucket = if bucket + 1 == table.buckets() { 0 } else { self.bucket + 1 };
        table.prefetch_bucket(self.bucket.into());

        let before = States::from(table.states(bucket));
        let mut after = before.swept(scale.now);
        let (lanes, main) = (i16x8::from([0, 1, 2, 3, 4, 5, 6, 7]), after.are_main());
        let ranks = (after.waits(scale) & !TIE | lanes) & main;
        let worst = ranks.reduce_max();
        if worst != 0 {
            after = after.watched_where(ranks.simd_eq(worst));
            let rank = worst & !TIE | (-main.reduce_add()).min(TIE);
            self.offer((rank as u32) << 16 | u32::from(Slot::new(bucket, (worst & TIE) as usize).0));
        }

        // Storing only what changed lets readers keep the bucket's cache line.
        let (mut changed, states) = (before.0.simd_ne(after.0).to_bitmask(), after.0.to_array());
        while changed != 0 {
            let lane = changed.trailing_zeros() as usize % LANES;
            table.set_state(Slot::new(bucket, lane), State(states[lane] as u16));
            changed &= changed - 1;
        }

        let rescued = before.are_in(Zone::Rescued).to_bitmask();
        (rescued != 0).then(|| State(states[rescued.trailing_zeros() as usize % LANES] as u16).size())
    }

    /// A sorted insert with no branch. Places order alike as floats, for which every processor has
    /// a vector minimum and maximum.
    #[inline(always)]
    fn offer(&mut self, place: u32) {
        let [a, b, c, d, e, f, g, h] = self.pool;
        let floats = |places: [u32; 4]| f32x4::from_bits(u32x4::from(places));
        let insert = |above, own| {
            floats(above).fast_min(floats([place; 4])).fast_max(floats(own)).to_bits().to_array()
        };
        let (upper, lower) =
            (insert([f32::MAX.to_bits(), a, b, c], [a, b, c, d]), insert([d, e, f, g], [e, f, g, h]));
        self.pool[..4].copy_from_slice(&upper);
        self.pool[4..].copy_from_slice(&lower);
    }

    /// The best victim in the pool, and its wait when it was sampled, if that is above `least`.
    #[inline(always)]
    pub(super) fn victim(&mut self, table: &impl Table, least: Wait) -> Option<(Slot, Wait)> {
        loop {
            let (slot, wait) = (Slot(self.pool[0] as u16), Wait((self.pool[0] >> 16) as i16 & !TIE));
            if wait <= least {
                return None;
            } else if table.state(slot).is_in(Zone::Watched) {
                return Some((slot, wait));
            }
            self.pool.copy_within(1.., 0);
            self.pool[POOL - 1] = 0;
        }
    }

    /// Stops watching a victim, so that the pool skips it.
    #[inline(always)]
    pub(super) fn release(&self, table: &impl Table, slot: Slot) {
        table.set_state(slot, table.state(slot).moved_to(Zone::Main));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::super::census::Sizes;
    use super::super::{HistoryLine, Tick};
    use super::*;
    use crate::Word;

    struct Buckets(Vec<[Cell<State>; LANES]>);

    impl Table for Buckets {
        fn buckets(&self) -> usize {
            self.0.len()
        }
        fn states(&self, bucket: usize) -> [State; LANES] {
            self.0[bucket].each_ref().map(Cell::get)
        }
        fn state(&self, slot: Slot) -> State {
            self.states(slot.bucket())[slot.lane()]
        }
        fn set_state(&self, slot: Slot, state: State) {
            self.0[slot.bucket()][slot.lane()].set(state);
        }
        fn history(&self) -> &[HistoryLine] {
            &[]
        }
        fn spare_word(&self, _: usize) -> &Word {
            unreachable!("the hand keeps nothing in the table")
        }
    }

    #[test]
    fn of_victims_alike_the_one_in_the_fullest_bucket_goes_first() {
        let (state, typical) = (State::new(Tick(0), 1, Zone::Main, Size::of(100)), Size::of(100));
        let bucket =
            |len| std::array::from_fn(|lane| Cell::new(if lane < len { state } else { State::default() }));
        let (table, mut hand) = (Buckets([2, 7, 1, 4].map(bucket).into()), Hand::default());
        let current = Sizes { least: 0, most: 15 };
        for _ in 0..table.buckets() {
            hand.advance(&table, Scale { now: Tick(9), recency: 0.0, by_size: false, current, typical });
        }
        let order = [(); 4].map(|()| {
            let (slot, _) = hand.victim(&table, Wait::default()).unwrap();
            hand.release(&table, slot);
            slot.bucket()
        });
        assert_eq!(order, [1, 3, 0, 2]);
    }
}
