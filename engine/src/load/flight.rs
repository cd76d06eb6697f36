//! One load of one key, and those who wait for it.
//!
//! A flight has one *leader*, who runs a loader, and any number of *followers*.
//!
//! 1. A caller that misses claims the flight, fences, and looks in the store once more.
//! 2. A writer changes the store, fences, and *cuts off* the key's flight, under the shard's lock.
//!    So either the leader's second look sees the write, or the writer sees the flight.
//! 3. The leader stores its result under that same lock, and only if the flight is still live.
//!    Nobody joins a flight that is not.
//! 4. The leader takes the flight out of the table, and then lands it, which wakes the followers.
//!    If it is dropped first, they start again, and one of them leads.

use std::any::Any;
use std::sync::OnceLock;
use std::task::{Poll, Waker};

use super::error::{AnyError, Failure};
use super::state::Serial;
use crate::Storage;
use crate::raw::shared::Event;
use crate::store::Store;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;

/// What followers get.
pub(super) enum Outcome {
    /// An `Owned` value.
    Value(Box<AnyError>),
    Absent,
    Failed(Failure),
}

pub(crate) struct Flight<K: ?Sized = dyn Any + Send + Sync> {
    /// The key's hash, mixed with its tenant's id.
    pub(super) route: u64,
    pub(super) store: Serial,
    /// The tenant's count of wholesale invalidations when the flight began.
    generation: u64,
    /// The flights of one bulk load have one number, by which its loader is recognised.
    pub(super) batch: u64,
    /// These flags need no ordering. The leader reads `cut` under the lock that it was set under, and
    /// a caller must see it only if the write has returned. A late `joined` just makes a follower retry.
    cut: AtomicBool,
    joined: AtomicBool,
    /// Whether the leader has had its turn.
    started: AtomicBool,
    outcome: OnceLock<Outcome>,
    landed: Event,
    pub(super) key: K,
}

impl<K> Flight<K> {
    #[inline]
    pub(super) fn new(store: &Store, route: u64, batch: u64, key: K) -> Self {
        let (cut, joined, started, outcome, landed) = Default::default();
        let (store, generation) = (Serial::of(store), store.loads().generation());
        Self { route, store, generation, batch, cut, joined, started, outcome, landed, key }
    }
}

impl Flight {
    /// The key, if the flight is that of a tenant with storage `S`.
    pub(super) fn key_of<S: Storage>(&self) -> &S::OwnedKey {
        self.key.downcast_ref().expect("a tenant's flights have its keys")
    }

    /// Whether no write or invalidation has come since it began.
    #[inline]
    pub(crate) fn is_live(&self, store: &Store) -> bool {
        !self.cut.load(Relaxed) && self.generation == store.extension().loads.generation()
    }

    pub(super) fn cut_off(&self) {
        self.cut.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn start(&self) {
        self.started.store(true, Relaxed);
    }

    pub(super) fn has_started(&self) -> bool {
        self.started.load(Relaxed)
    }

    /// Asks the leader to leave its result.
    pub(super) fn join(&self) {
        self.joined.store(true, Relaxed);
    }

    /// Wakes the followers. With no outcome, they start again.
    #[inline]
    pub(super) fn land(&self, outcome: impl FnOnce() -> Option<Outcome>) {
        if let Some(outcome) = self.joined.load(Relaxed).then(outcome).flatten() {
            let _ = self.outcome.set(outcome);
        }
        self.landed.signal();
    }

    #[inline]
    pub(super) fn has_landed(&self) -> bool {
        self.landed.has_happened()
    }

    /// Waits for it to land.
    pub(super) async fn landing(&self) -> Option<&Outcome> {
        let mut listening: Option<Waker> = None;
        std::future::poll_fn(|context| {
            let pending = match &listening {
                Some(waker) if waker.will_wake(context.waker()) => !self.landed.has_happened(),
                _ => self.landed.listen(listening.insert(context.waker().clone()).clone()),
            };
            if pending { Poll::Pending } else { Poll::Ready(self.outcome.get()) }
        })
        .await
    }
}
