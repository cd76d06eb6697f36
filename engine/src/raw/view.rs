//! A table as the policy sees it.

use floodwall_policies::Word;
use floodwall_policies::eviction::{self, HistoryLine, LANES, Slot, State};
use floodwall_policies::sizing::SLOTS;

use super::prefetch;
use super::table::Table;

/// Its shard must be locked.
#[derive(Clone, Copy)]
pub(super) struct PolicyView(pub(super) Table);

impl eviction::Table for PolicyView {
    #[inline(always)]
    fn buckets(&self) -> usize {
        self.0.buckets()
    }

    #[inline(always)]
    fn states(&self, bucket: usize) -> [State; LANES] {
        let slots = self.0.bucket(bucket);
        std::array::from_fn(|lane| if lane < SLOTS { slots[lane].load().state() } else { State::default() })
    }

    #[inline(always)]
    fn state(&self, slot: Slot) -> State {
        self.0.slot(slot).load().state()
    }

    #[inline(always)]
    fn set_state(&self, slot: Slot, state: State) {
        self.0.slot(slot).update(|entry| entry.with(entry.address(), state));
    }

    #[inline(always)]
    fn history(&self) -> &[HistoryLine] {
        self.0.history()
    }

    #[inline(always)]
    fn spare_word(&self, bucket: usize) -> &Word {
        self.0.spare_word(bucket)
    }

    #[inline(always)]
    fn prefetch_bucket(&self, bucket: usize) {
        prefetch(self.0.bucket_address(bucket));
    }
}
