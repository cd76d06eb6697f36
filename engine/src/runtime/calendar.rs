//! Which tenant has the entry that ends first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodwall_policies::expiry::NEVER;

use super::Core;
use crate::store::Store;
use crate::sync::Mutex;

/// The longest sleep. Sleeps do not count time spent suspended, and deadlines do.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// For each store with entries that end, a time before which none does. Its lock is taken last.
pub(crate) struct Calendar {
    /// Times and ids. Each store has its own time too, in `next_end`.
    bookings: Mutex<BTreeSet<(u64, u32)>>,
    earliest: AtomicU64,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { bookings: Mutex::default(), earliest: NEVER.into() }
    }
}

impl Calendar {
    #[inline]
    pub(crate) fn earliest(&self) -> u64 {
        self.earliest.load(Relaxed)
    }

    /// Brings a store's booking forward to `time`, or cancels it if that is `NEVER`.
    #[cold]
    pub(crate) fn book(&self, store: &Store, time: u64) {
        let (mut bookings, id) = (self.bookings.lock(), store.index.owner);
        let booked = store.next_end.load(Relaxed);
        // A closed store's id may be another's by now.
        if time == NEVER || (time < booked && !store.is_closed()) {
            store.next_end.store(time, Relaxed);
            bookings.remove(&(booked, id));
            bookings.extend((time < NEVER).then_some((time, id)));
            self.earliest.store(bookings.first().map_or(NEVER, |&(time, _)| time), Relaxed);
        }
    }
}

impl Core {
    /// A store that may have entries that have ended by `now`.
    pub(crate) fn due_store(&self, now: u64) -> Option<Arc<Store>> {
        let &(_, id) = self.calendar.bookings.lock().first().filter(|&&(time, _)| time <= now)?;
        self.store(id as usize)
    }

    /// How long the housekeeper may sleep as far as deadlines go. A manual clock has to be watched.
    pub(super) fn time_to_next_end(&self) -> Option<Duration> {
        let _ordered = self.calendar.bookings.lock();
        let left =
            Some(self.calendar.earliest()).filter(|&time| time < NEVER)?.saturating_sub(self.clock.now());
        Some(if self.clock.is_manual() {
            Duration::ZERO
        } else {
            Duration::from_millis(left).min(LONGEST_SLEEP)
        })
    }
}
