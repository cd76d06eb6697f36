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
    /// Times and ids.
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

    /// Notes that a store has an entry that ends at `time`.
    #[cold]
    pub(crate) fn book(&self, store: &Store, time: u64) {
        self.change(store, |booking| {
            booking.noted.fetch_min(time, Relaxed);
            booking.time().min(time)
        });
    }

    /// Starts a pass over a store's shards. The booking stands until that ends, so that writers
    /// know that there is something to reap. Those who write behind the pass note their own times.
    pub(crate) fn begin_pass(&self, store: &Store) {
        let _ordered = self.bookings.lock();
        store.booking.noted.store(NEVER, Relaxed);
    }

    /// Ends a pass, which left nothing that ends before `time`.
    pub(crate) fn end_pass(&self, store: &Store, time: u64) {
        self.change(store, |booking| booking.noted.fetch_min(time, Relaxed).min(time));
    }

    pub(super) fn cancel(&self, store: &Store) {
        self.change(store, |_| NEVER);
    }

    fn change(&self, store: &Store, new_time: impl FnOnce(&Booking) -> u64) {
        let (mut bookings, id) = (self.bookings.lock(), store.index.owner);
        // A closed store's id may be another's by now, and its time is then `NEVER` already.
        let time = if store.is_closed() { NEVER } else { new_time(&store.booking) };
        bookings.remove(&(store.booking.time.swap(time, Relaxed), id));
        bookings.extend((time < NEVER).then_some((time, id)));
        self.earliest.store(bookings.first().map_or(NEVER, |&(time, _)| time), Relaxed);
    }
}

/// A store's place in the calendar. It changes only under the calendar's lock.
pub(crate) struct Booking {
    time: AtomicU64,
    /// The earliest time that has been noted since the last pass began.
    noted: AtomicU64,
}

impl Default for Booking {
    fn default() -> Self {
        Self { time: NEVER.into(), noted: NEVER.into() }
    }
}

impl Booking {
    #[inline]
    pub(crate) fn time(&self) -> u64 {
        self.time.load(Relaxed)
    }

    /// Whether an entry that ends at `time` needs no booking of its own.
    #[inline]
    pub(crate) fn covers(&self, time: u64) -> bool {
        self.noted.load(Relaxed) <= time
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
