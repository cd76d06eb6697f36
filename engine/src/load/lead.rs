//! The leader's side of a flight.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_lock::SemaphoreGuardArc;

use super::error::Failure;
use super::flight::Outcome;
use super::scope::Scope;
use super::state::Count;
use super::wait::Patience;
use super::{Flight, LoadError, Loader};
use crate::raw::probe::Probe;
use crate::raw::typed::Typed;
use crate::remote::{Ending, Lease};
use crate::storage::RawValue;
use crate::store::Condition;
use crate::writer::Writer;
use crate::{EntryOptions, Error, Key, Owned, Ref, Storable, Storage, events};

/// A value, or `None` for an absence.
pub(super) type Loaded<'a, S> = Option<Ref<'a, RawValue<S>>>;

/// The duty to load one key. Dropping it hands that to a follower.
pub(super) struct Lead<'a, S: Storage> {
    pub(super) store: &'a Typed<S::Layout>,
    /// It is boxed since a lead is moved often. `None` once an [`Errand`] has taken over.
    duty: Option<Box<Duty<S>>>,
}

/// What a lead has, whoever holds it.
pub(super) struct Duty<S: Storage> {
    pub(super) flight: Arc<Flight>,
    /// A second copy of the key, for the entry. `None` once it has been written.
    key: Option<S::OwnedKey>,
    /// Whether there is an old value, which others are served meanwhile.
    pub(super) refreshes: bool,
    /// Whether the tenant's own loader has it. If that fails to finish, running it again will not help.
    is_errand: bool,
    pub(super) turn: Option<SemaphoreGuardArc>,
    pub(super) lease: Option<Box<Lease>>,
    started: Option<Duration>,
}

impl<S: Storage> Deref for Lead<'_, S> {
    type Target = Duty<S>;

    fn deref(&self) -> &Duty<S> {
        self.duty.as_ref().expect("handing a lead on spends it")
    }
}

impl<S: Storage> DerefMut for Lead<'_, S> {
    fn deref_mut(&mut self) -> &mut Duty<S> {
        self.duty.as_mut().expect("handing a lead on spends it")
    }
}

/// A lead that outlives the call that claimed it, on its way to the tenant's own loader.
pub(crate) struct Errand<S: Storage> {
    store: Typed<S::Layout>,
    pub(super) flight: Arc<Flight>,
    refreshes: bool,
    /// `None` once it has been taken up.
    duty: Option<Box<Duty<S>>>,
}

impl<S: Storage> Errand<S> {
    /// The lead, unless it has been taken up before.
    pub(super) fn take_up(&mut self) -> Option<Lead<'_, S>> {
        Some(Lead { duty: Some(self.duty.take()?), store: &self.store })
    }
}

impl<S: Storage> Drop for Errand<S> {
    fn drop(&mut self) {
        self.store.loads().refreshing.fetch_sub(self.refreshes.into(), Relaxed);
        drop(self.take_up());
    }
}

impl<'a, S: Storage> Lead<'a, S> {
    #[inline]
    pub(super) fn new(
        store: &'a Typed<S::Layout>,
        flight: Arc<Flight>,
        key: S::OwnedKey,
        refreshes: bool,
    ) -> Self {
        let duty = Duty {
            flight,
            key: Some(key),
            refreshes,
            is_errand: false,
            turn: None,
            lease: None,
            started: None,
        };
        Self { store, duty: Some(Box::new(duty)) }
    }

    pub(super) fn key(&self) -> &S::OwnedKey {
        self.flight.key_of::<S>()
    }

    /// Whether it has neither a shared tier to ask nor a turn to wait for.
    pub(super) fn is_unhindered(&self) -> bool {
        !self.store.is_shared() && self.store.loads().turns().is_none()
    }

    /// Gives the lead, which has its turn, to the tenant's own loader.
    pub(super) fn hand_to(mut self, loader: &Loader<S>) {
        self.is_errand = true;
        let (store, flight, refreshes) = (self.store.clone(), Arc::clone(&self.flight), self.refreshes);
        store.loads().refreshing.fetch_add(refreshes.into(), Relaxed);
        loader(Errand { store, flight, refreshes, duty: self.duty.take() });
    }

    /// Takes a turn among the tenant's concurrent loads, if it needs one and one is free.
    pub(super) fn try_turn(&mut self) -> bool {
        let turns = self.store.loads().turns().filter(|_| self.turn.is_none() && !Scope::any_of(self.store));
        turns.is_none_or(|turns| turns.try_acquire_arc().map(|turn| self.turn = Some(turn)).is_some())
    }

    /// Waits for a turn.
    pub(super) async fn turn(&mut self, patience: &mut Patience) -> Result<(), Failure> {
        let Some(turns) = (!self.try_turn()).then(|| self.store.loads().turns()).flatten() else {
            return Ok(());
        };
        let timeout = self.store.with_settings(|settings| settings.loading.timeout);
        self.turn = patience.wait(timeout, turns.acquire_arc()).await;
        if self.turn.is_none() {
            self.store.loads().count(Count::Busy);
            events::no_turn(self.store, timeout);
            return Err(LoadError::Busy(timeout));
        }
        Ok(())
    }

    /// Notes that the origin is being asked now.
    pub(super) fn start(&mut self) {
        self.flight.start();
        self.store.loads().count(Count::Started);
        if self.refreshes {
            self.store.loads().count(Count::Refreshes);
        }
        self.started = Some(self.store.core.clock.precise());
    }

    /// Notes that it has answered, and returns how many milliseconds that took.
    fn stop(&mut self) -> u64 {
        self.turn = None;
        let Some(started) = self.started.take() else { return 0 };
        let time = self.store.core.clock.precise().saturating_sub(started);
        self.store.loads().stopwatch.record(time);
        events::load_ended(self.store, time, self.refreshes);
        (time.as_micros() as u64).div_ceil(1000)
    }

    /// Lands the flight with what a loader returned.
    #[inline(always)]
    pub(super) fn finish<V>(
        self,
        result: Result<Option<V>, Failure>,
        options: Option<&EntryOptions>,
    ) -> Result<Loaded<'a, S>, Failure>
    where
        (S::OwnedKey, V): Storable<S>,
    {
        match result {
            Ok(Some(value)) => Ok(Some(self.fill(value, options)?)),
            Ok(None) => {
                self.fill_absent();
                Ok(None)
            }
            Err(failure) => self.fail(failure).map(Some),
        }
    }

    #[inline(always)]
    pub(super) fn fill<V>(
        mut self,
        value: V,
        options: Option<&EntryOptions>,
    ) -> Result<Ref<'a, RawValue<S>>, Error>
    where
        (S::OwnedKey, V): Storable<S>,
    {
        let (loaded_in, key) = (Some(self.stop()), self.key.take().expect("a flight lands once"));
        let written = (key, value).write(Writer {
            loaded_in,
            ..Writer::new(self.store, Condition::Landing(&self.flight), options)
        });
        self.end_lease(matches!(written.stored, Ok(true)));
        let value = written.value.ok_or_else(|| *written.stored.expect_err("only an error loses the value"));
        self.land(|| match &value {
            Ok(value) => Outcome::Value(Box::new(Ref::to_kept(value))),
            Err(error) => Outcome::Failed(error.clone().into()),
        });
        value
    }

    pub(super) fn fill_absent(mut self) {
        self.stop();
        let (key, condition) =
            (self.key.take().expect("a flight lands once"), Condition::Landing(&self.flight));
        let stored = if self.store.with_settings(|settings| settings.timing.negative_ttl.is_some()) {
            matches!(S::write_absence(key, Writer::new(self.store, condition, None)).stored, Ok(true))
        } else {
            self.store.remove(&key.probe(), condition);
            false
        };
        self.end_lease(stored);
        self.land(|| Outcome::Absent);
    }

    /// Lands the flight with what the shared tier had.
    pub(super) fn land_copy(self, value: Option<Owned<RawValue<S>>>) -> Loaded<'a, S> {
        self.land(|| value.clone().map_or(Outcome::Absent, |value| Outcome::Value(Box::new(value))));
        value.map(Ref::from)
    }

    fn end_lease(&mut self, stored: bool) {
        if let Some(lease) = self.lease.take() {
            lease.end(if stored { Ending::Stored } else { Ending::Fruitless });
        }
    }

    /// Returns the old value if that may be served.
    pub(super) fn fail(mut self, failure: Failure) -> Result<Ref<'a, RawValue<S>>, Failure> {
        self.note_failure();
        self.end_lease(false);
        self.land(|| Outcome::Failed(failure.clone()));
        self.store.fall_back(&self.key().probe()).ok_or(failure)
    }

    fn note_failure(&mut self) {
        if self.started.is_some() {
            self.stop();
            self.store.loads().count(Count::Failed);
            events::load_failed(self.store, self.refreshes);
        }
        let key = self.key().probe();
        let old = self
            .store
            .find::<false>(&key, key.hash(&self.store.index.hasher))
            .filter(|_| self.flight.is_live(self.store));
        if let Some(lifetime) = old.as_ref().and_then(|old| old.item().extras().0) {
            lifetime.back_off(self.store.core.clock.now(), fastrand::u32(..));
        }
    }

    fn land(&self, outcome: impl FnOnce() -> Outcome) {
        self.store.core.flights.remove(&self.flight);
        self.flight.land(|| Some(outcome()));
    }
}

impl<S: Storage> Drop for Lead<'_, S> {
    fn drop(&mut self) {
        if self.duty.is_none() || self.flight.has_landed() {
            return;
        } else if !self.is_errand {
            self.store.core.flights.remove(&self.flight);
            return self.flight.land(|| None);
        }
        // A key's `Hash` or `Eq` could panic a second time.
        if !std::thread::panicking() {
            self.note_failure();
        }
        self.land(|| Outcome::Failed(LoadError::Abandoned));
    }
}
