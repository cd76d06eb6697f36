//! The steps that every kind of load is made of.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use floodwall_policies::expiry::Verdict;

use super::error::Failure;
use super::flight::Outcome;
use super::flights::{Claim, Flights};
use super::lead::{Lead, Loaded};
use super::scope::Scope;
use super::state::Count;
use super::wait::Patience;
use super::{Flight, LoadError};
use crate::raw::guard::Found;
use crate::raw::probe::{Layout, Probe};
use crate::raw::typed::Typed;
use crate::storage::RawValue;
use crate::{Owned, Ref, Storage, Tenant, ToKey, events};

/// The most refreshes that one tenant has running in the background. More are left for later calls.
const MAX_REFRESHES: usize = 64;

const FRESH: Verdict = Verdict::Serve { stale: false, due: false };

/// What a caller is to do about one key.
pub(super) enum Step<'a, S: Storage> {
    Done(Loaded<'a, S>),
    /// If the lead is for a refresh, it has its turn already.
    Lead(Lead<'a, S>),
    Follow(Arc<Flight>),
}

/// An item, and what a load may do with it.
pub(super) struct Sighting<'a, L>(Found<'a, L>, Verdict);

impl<L: Layout> Typed<L> {
    /// Finds the key's item, unless it is of no use to a load.
    #[inline(always)]
    fn sight<const HIT: bool>(&self, key: &impl Probe<Layout = L>, hash: u64) -> Option<Sighting<'_, L>> {
        let found = self.find::<HIT>(key, hash)?;
        let verdict = if found.outlasts(|lifetime| lifetime.calm_until(self.beta())) {
            FRESH
        } else {
            self.judge(&found)
        };
        (verdict != Verdict::Gone).then(|| Sighting(found, verdict))
    }

    #[inline(never)]
    fn judge(&self, found: &Found<'_, L>) -> Verdict {
        let (lifetime, tags) = found.item().extras();
        if self.is_invalidated(tags) {
            return Verdict::Gone;
        }
        let Some(lifetime) = lifetime else { return FRESH };
        let beta = self.beta();
        let calm_until = lifetime.calm_until(beta);
        let now = self.core.clock.now_against(calm_until, found.glimpse);
        let verdict = if now < calm_until { FRESH } else { lifetime.verdict(now, beta, fastrand::u32(..)) };
        if verdict != Verdict::Gone {
            lifetime.touch(now);
        }
        verdict
    }

    /// Hands out a sighted value, or its absence.
    fn serve<'a>(&self, Sighting(found, verdict): Sighting<'a, L>) -> Option<Ref<'a, L::Value>> {
        let stale = !matches!(verdict, Verdict::Serve { stale: false, .. });
        if stale || found.item().header().is_absent() {
            self.loads().count(if stale { Count::Stale } else { Count::Absent });
        }
        found.into_ref(stale)
    }

    /// The value to serve because a load has failed. It is looked up afresh, since a removal
    /// during the load ends stale serving too.
    pub(super) fn fall_back(&self, key: &impl Probe<Layout = L>) -> Option<Ref<'_, L::Value>> {
        self.serve(self.sight::<false>(key, key.hash(&self.index.hasher))?)
    }
}

impl<S: Storage> Tenant<S> {
    /// The whole of a hit: a fresh value that is not due. Otherwise, what there is.
    #[inline(always)]
    pub(super) fn glance<Q: ToKey<S> + ?Sized>(
        &self,
        key: &Q,
    ) -> Result<Ref<'_, RawValue<S>>, Option<Sighting<'_, S::Layout>>> {
        let key = key.probe();
        match self.store.sight::<true>(&key, key.hash(&self.store.index.hasher)) {
            Some(Sighting(found, FRESH)) if !found.item().header().is_absent() => {
                self.store.count_read(true);
                found.into_ref(false).ok_or(None)
            }
            other => {
                self.store.count_read(matches!(other, Some(Sighting(_, Verdict::Serve { .. }))));
                Err(other)
            }
        }
    }

    /// Like `glance`, for a caller that has been counted and is starting again.
    pub(super) fn look_again<Q: ToKey<S> + ?Sized>(&self, key: &Q) -> Option<Sighting<'_, S::Layout>> {
        let key = key.probe();
        self.store.sight::<false>(&key, key.hash(&self.store.index.hasher))
    }

    /// Goes as far as it can without waiting. `batch` is 0 unless the key is part of a bulk load.
    pub(super) fn begin<'a, Q: ToKey<S> + ?Sized>(
        &'a self,
        key: &Q,
        sighting: Option<Sighting<'a, S::Layout>>,
        batch: u64,
    ) -> Result<Step<'a, S>, Failure> {
        let (store, loads) = (&self.store, self.store.loads());
        let old = match sighting {
            Some(Sighting(_, Verdict::Serve { due: true, .. })) => sighting,
            Some(sighting @ Sighting(_, Verdict::Serve { .. })) => {
                return Ok(Step::Done(store.serve(sighting)));
            }
            _ => None,
        };

        let (owned, hash) = (key.to_key(), key.probe().hash(&store.index.hasher));
        let is_valid = |hooks: &crate::config::Hooks<S>| {
            hooks.validator.as_ref().is_none_or(|is_valid| is_valid(owned.borrow()))
        };
        if old.is_none() && !store.with_settings(|settings| settings.hooks().is_none_or(is_valid)) {
            loads.count(Count::Invalid);
            return Err(LoadError::InvalidKey);
        } else if old.is_none() && store.filter_denies(hash) {
            loads.count(Count::Filtered);
            return Ok(Step::Done(None));
        }

        store.index.prefetch_history(hash);
        let route = Flights::route(store, hash);
        let is_for_key = |flight: &Flight| flight.key.downcast_ref().is_some_and(|theirs| key.is_key(theirs));
        let make = || Arc::new(Flight::new(store, route, batch, key.to_key())) as Arc<Flight>;
        let mut lead = match (store.core.flights.claim(store, route, is_for_key, make), &old) {
            (Claim::Leader(flight), _) => Lead::new(store, flight, owned, old.is_some()),
            (Claim::Follower(_), Some(_)) => return Ok(Step::Done(old.and_then(|old| store.serve(old)))),
            (Claim::Follower(flight), None) if Scope::of(&flight).is_entered() => {
                return Err(LoadError::Recursive);
            }
            // Its leader may be waiting for the very turn that we hold, so take the load from it.
            (Claim::Follower(flight), None)
                if !flight.has_started() && Scope::any_of(store) && loads.turns().is_some() =>
            {
                flight.cut_off();
                return self.begin(key, None, batch);
            }
            (Claim::Follower(flight), None) => {
                flight.join();
                loads.count(Count::Joined);
                return Ok(Step::Follow(flight));
            }
        };

        // A write, or another flight's landing, may have come between our first look and the claim.
        let is_old = |found: &Found<'_, S::Layout>| {
            old.as_ref().is_some_and(|old| old.0.item().address() == found.item().address())
        };
        if let Some(sighting @ Sighting(_, Verdict::Serve { .. })) =
            store.sight::<false>(&key.probe(), hash).filter(|sighting| !is_old(&sighting.0))
        {
            return Ok(Step::Done(store.serve(sighting)));
        }
        let Some(old) = old else { return Ok(Step::Lead(lead)) };
        match lead.try_turn().then(|| self.registered_loader()) {
            Some(None) => return Ok(Step::Lead(lead)),
            Some(Some(loader)) if loads.refreshing.load(Relaxed) < MAX_REFRESHES => lead.hand_to(&loader),
            _ => {}
        }
        Ok(Step::Done(store.serve(old)))
    }

    /// Waits for another's flight. `None` means that the caller must start again.
    pub(super) async fn follow<Q: ToKey<S> + ?Sized>(
        &self,
        key: &Q,
        flight: &Arc<Flight>,
        patience: &mut Patience,
    ) -> Option<Result<Loaded<'_, S>, Failure>> {
        let store = &self.store;
        let timeout = store.with_settings(|settings| settings.loading.timeout);
        let failure = match patience.wait(timeout, flight.landing()).await {
            Some(None) => return None,
            Some(Some(Outcome::Absent)) => return Some(Ok(None)),
            Some(Some(Outcome::Value(value))) => {
                return Some(Ok(Some(value.downcast_ref::<Owned<RawValue<S>>>()?.clone().into())));
            }
            Some(Some(Outcome::Failed(failure))) => failure.clone(),
            None => {
                // Its leader may never finish, so the key is set free.
                flight.cut_off();
                store.core.flights.remove(flight);
                store.loads().count(Count::TimedOut);
                events::wait_timed_out(store, timeout);
                LoadError::TimedOut(timeout)
            }
        };
        Some(store.fall_back(&key.probe()).map(Some).ok_or(failure))
    }

    /// Goes on from a first `step` until there is a result, or a lead that has its turn. `accept` sees each failure, and
    /// returns `None` for another loader's that the caller cannot return; it then loads for itself.
    pub(super) async fn resolve<'a, Q: ToKey<S> + ?Sized, E>(
        &'a self,
        key: &Q,
        mut step: Result<Step<'a, S>, Failure>,
        patience: &mut Patience,
        accept: impl Fn(&Failure) -> Option<E>,
    ) -> Result<Result<Loaded<'a, S>, Lead<'a, S>>, E> {
        loop {
            let result = match step {
                Err(failure) => Some(Err(failure)),
                Ok(Step::Done(loaded)) => Some(Ok(loaded)),
                Ok(Step::Follow(flight)) => self.follow(key, &flight, patience).await,
                Ok(Step::Lead(lead)) => match lead.consult(patience).await {
                    Ok(loaded) => Some(Ok(loaded)),
                    Err(mut lead) => match lead.turn(patience).await {
                        // The key was written, or the load taken from us, while we waited for the turn.
                        Ok(()) if lead.turn.is_some() && !lead.flight.is_live(&self.store) => None,
                        Ok(()) => return Ok(Err(lead)),
                        Err(failure) => Some(lead.fail(failure).map(Some)),
                    },
                },
            };
            match result.map(|result| result.map_err(|failure| accept(&failure))) {
                Some(Ok(loaded)) => return Ok(Ok(loaded)),
                Some(Err(Some(error))) => return Err(error),
                Some(Err(None)) | None => step = self.begin(key, self.look_again(key), 0),
            }
        }
    }
}

/// A raw value as the user is to get it.
#[inline(always)]
pub(super) fn read<'a, S: Storage, E: ?Sized>(
    value: Ref<'a, RawValue<S>>,
) -> Result<S::Read<'a>, LoadError<E>> {
    S::read(value).ok_or_else(|| crate::Error::unreadable::<S::Value>().into())
}
