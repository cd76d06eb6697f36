//! What a cache needs done when nobody is writing to it. The budget never depends on this.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use floodwall_allocator::Goal;

use super::relief::STEP;
use super::{Core, housekeeper};

/// The time between visits while there is work.
pub(crate) const INTERVAL: Duration = Duration::from_millis(50);
/// After this many visits with no write, free memory is given back.
const IDLE_VISITS: u32 = 10;
/// The longest visit, so that other caches get their turn.
const SLICE: Duration = Duration::from_millis(20);
/// The most that is released in one step.
const RELEASE: usize = 4 << 20;

impl Core {
    /// Makes sure that the housekeeper comes, if anything has been left for it.
    #[inline(always)]
    pub(crate) fn call_housekeeper(&self) {
        if self.memory.hear_signal() {
            housekeeper::schedule(self);
        }
    }

    /// Does everything now.
    pub(crate) fn maintain(&self) {
        for store in self.stores() {
            store.sweep_tags(true);
            self.ask_to_tidy(&store);
        }
        self.do_chores(true, || true);
        self.call_housekeeper();
    }

    /// One visit by the housekeeper. Returns the time until the next, if one is needed.
    pub(super) fn tend(&self) -> Option<Duration> {
        let mut used = self.calendar.earliest() <= self.clock.now();
        self.memory.sweep(|lane| used |= lane.take_used());
        let idle_visits = if used { 0 } else { self.idle_visits.load(Relaxed).saturating_add(1) };
        self.idle_visits.store(idle_visits, Relaxed);

        let (idle, end) = (idle_visits >= IDLE_VISITS, Instant::now() + SLICE);
        if !self.do_chores(idle, || Instant::now() < end) {
            return Some(Duration::ZERO);
        } else if !idle {
            return Some(INTERVAL);
        }

        // Whatever is left after this raises the signal again. What was left before, we see here.
        self.memory.lower_signal();
        let mut clean =
            self.memory.pinned_bytes() == 0 && !self.memory.has_debris() && self.untidy_stores() == 0;
        self.memory.sweep(|lane| clean &= lane.is_clean() && !lane.take_used());
        // Readers do not say when they let go, so pinned items are polled, ever less often.
        let poll = (!clean).then(|| INTERVAL * (idle_visits / IDLE_VISITS).min(20));
        poll.into_iter().chain(self.time_to_next_end().map(|time| time.max(INTERVAL))).min()
    }

    /// Works while `in_time` allows, and returns whether it finished. An `idle` cache keeps no surplus
    /// memory; a busy one keeps about what a full one would.
    fn do_chores(&self, idle: bool, in_time: impl Fn() -> bool) -> bool {
        let memory = &self.memory;
        while in_time() && memory.clear_debris() {}
        let now = self.clock.now();
        while let Some(store) = self.due_store(now).filter(|_| in_time()) {
            store.reap_while(now, &in_time);
        }
        (0..self.untidy_stores()).take_while(|_| in_time() && self.tidy_next()).for_each(drop);
        memory.reclaim(idle);
        while in_time() && self.shed(STEP) {}

        let kept = if idle { 0 } else { 2 * self.ledger.headroom().min(memory.budget.used() / 32 + STEP) };
        // Writers may make holes as fast as we fill them, so copy everything twice at most.
        for _ in (0..2 * memory.budget.used() / STEP + 1024).take_while(|_| in_time()) {
            let over = memory.budget.used().saturating_sub(memory.budget.limit());
            let excess = (memory.items.surplus() + memory.tables.surplus()).saturating_sub(kept);
            let released = match (over.min(RELEASE), excess.min(RELEASE)) {
                (0, 0) => break,
                (0, excess) => [&memory.tables, &memory.items]
                    .iter()
                    .map(|heap| heap.trim(excess))
                    .find(|&bytes| bytes > 0)
                    .unwrap_or(0),
                (over, _) => self.release(over),
            };
            if released == 0 && !self.compactor.lock().step(self, Goal::Release, STEP) {
                break;
            }
        }
        memory.reclaim(idle);
        in_time()
    }
}
