//! The one thread that tends every cache in the process. It starts when a cache first needs it,
//! sleeps until the next visit is due, and ends when it has no cache to serve.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};
use std::{panic, ptr};

use super::Core;
use super::housekeeping::INTERVAL;
use crate::limits::TIMEOUT;

/// How long the thread waits for more work, so that a trickle of writes does not keep restarting it.
const LINGER: Duration = Duration::from_secs(2);

struct Agenda {
    /// Visits by their time and their cache's address. A cache has at most one.
    visits: BTreeMap<(Instant, usize), Weak<Core>>,
    /// The address of the cache that is being visited.
    visiting: Option<usize>,
    thread: Option<ThreadId>,
    /// Whether to wait for more work when there is none.
    linger: bool,
}

static AGENDA: Mutex<Agenda> =
    Mutex::new(Agenda { visits: BTreeMap::new(), visiting: None, thread: None, linger: false });
/// Signalled when the agenda changes, and when a visit ends.
static CHANGED: Condvar = Condvar::new();

fn agenda() -> MutexGuard<'static, Agenda> {
    AGENDA.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Agenda {
    /// Puts a visit down for `after` from now, unless there is an earlier one.
    fn add(&mut self, core: &Core, after: Duration) {
        let mut visit = core.visit();
        let (time, address) = (Instant::now() + after, ptr::from_ref(core).addr());
        match *visit {
            Visit::Never => return,
            Visit::At(booked) if booked <= time => return,
            Visit::At(booked) => drop(self.visits.remove(&(booked, address))),
            Visit::None => {}
        }
        *visit = Visit::At(time);
        self.visits.insert((time, address), core.this.clone());
        self.linger = true;
    }
}

/// A cache's place in the agenda. It changes only under the agenda's lock.
#[derive(Default)]
pub(super) enum Visit {
    #[default]
    None,
    At(Instant),
    /// The cache is being dropped.
    Never,
}

#[cold]
pub(super) fn schedule(core: &Core) {
    if cfg!(floodwall_loom) {
        return;
    }
    let mut agenda = agenda();
    agenda.add(core, INTERVAL);
    if agenda.thread.is_none() && !agenda.visits.is_empty() {
        // Without a thread the cache still works, and the next write to leave something tries again.
        let spawned = thread::Builder::new().name("floodwall".into()).spawn(run);
        agenda.thread =
            spawned.inspect_err(|_| core.memory.lower_signal()).ok().map(|handle| handle.thread().id());
    }
    CHANGED.notify_all();
}

/// Ends the visits to a cache, and waits for one in progress, so that the caller alone empties it.
pub(super) fn forget(core: &Core) {
    let (mut agenda, address) = (agenda(), ptr::from_ref(core).addr());
    if let Visit::At(time) = std::mem::replace(&mut *core.visit(), Visit::Never) {
        agenda.visits.remove(&(time, address));
    }
    if agenda.thread.is_some_and(|thread| thread != thread::current().id()) {
        agenda.linger = false;
        CHANGED.notify_all();
        drop(CHANGED.wait_timeout_while(agenda, TIMEOUT, |agenda| agenda.visiting == Some(address)));
    }
}

/// Runs `f` while the housekeeper stays away from a cache.
pub(super) fn between_visits(core: &Core, f: impl FnOnce()) {
    forget(core);
    f();
    *core.visit() = Visit::None;
    schedule(core);
}

impl Core {
    fn visit(&self) -> MutexGuard<'_, Visit> {
        self.visit.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn run() {
    let mut agenda = agenda();
    loop {
        let wait = match agenda.visits.first_key_value() {
            Some(((time, _), _)) => time.saturating_duration_since(Instant::now()),
            None if agenda.linger => LINGER,
            None => return agenda.thread = None,
        };
        if !wait.is_zero() {
            let (woken, waited) = CHANGED.wait_timeout(agenda, wait).unwrap_or_else(PoisonError::into_inner);
            agenda = woken;
            agenda.linger &= !(waited.timed_out() && agenda.visits.is_empty());
            continue;
        }

        let Some(((_, address), core)) = agenda.visits.pop_first() else { continue };
        let Some(core) = core.upgrade() else { continue };
        *core.visit() = Visit::None;
        agenda.visiting = Some(address);
        drop(agenda);
        // One cache's trouble must not end the visits to all.
        if let Ok(Some(after)) = panic::catch_unwind(panic::AssertUnwindSafe(|| core.tend())) {
            self::agenda().add(&core, after);
        }
        drop(core);
        agenda = self::agenda();
        agenda.visiting = None;
        CHANGED.notify_all();
    }
}
