//! The primitive under all loads: an entry that is either a hit, or a guard to fill.

use std::any::Any;
use std::fmt;

use super::error::Failure;
use super::lead::Lead;
use super::steps::read;
use super::wait::{Patience, finish};
use crate::{AnyError, EntryOptions, LoadError, Storable, Storage, Tenant, ToKey};

/// What [`Tenant::entry`] finds.
#[must_use]
pub enum Entry<'a, S: Storage> {
    /// A value that was cached, or that another caller has just loaded.
    Hit(S::Read<'a>),
    /// The origin is known not to have the key.
    Absent,
    /// It is for this caller to load the key.
    Miss(Guard<'a, S>),
}

/// The sole right to load one key. Other callers wait for it, unless there is an old value for them.
///
/// If it is dropped unfilled, one of them takes over. If it is leaked, they time out.
#[must_use = "dropping the guard hands the load to another caller"]
pub struct Guard<'a, S: Storage> {
    lead: Lead<'a, S>,
}

impl<S: Storage> Tenant<S> {
    /// The value of `key`, or the right to load it. This is [`get_or_load`](Self::get_or_load) for
    /// callers whose loading does not fit in a closure.
    ///
    /// ```
    /// use floodwall::{Cache, Entry, EntryOptions};
    ///
    /// let pages = Cache::new(64 << 20)?.tenant("pages")?;
    /// let page = match pages.entry("/home")? {
    ///     Entry::Hit(page) => Some(page),
    ///     Entry::Absent => None,
    ///     Entry::Miss(guard) => Some(guard.fill_with("<html>", &EntryOptions::new().tag("layout"))?),
    /// };
    /// assert_eq!(*page.unwrap(), *b"<html>");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn entry<Q: ToKey<S> + ?Sized>(&self, key: &Q) -> Result<Entry<'_, S>, LoadError<AnyError>> {
        finish(self.entry_with(key, Patience::BLOCKING))
    }

    /// Like [`entry`](Self::entry), on any executor.
    pub async fn entry_async<Q: ToKey<S> + ?Sized>(
        &self,
        key: &Q,
    ) -> Result<Entry<'_, S>, LoadError<AnyError>> {
        self.entry_with(key, Patience::ASYNC).await
    }

    async fn entry_with<Q: ToKey<S> + ?Sized>(
        &self,
        key: &Q,
        mut patience: Patience,
    ) -> Result<Entry<'_, S>, Failure> {
        let resolved = match self.glance(key) {
            Ok(hit) => Ok(Some(hit)),
            Err(sighting) => {
                self.resolve(key, self.begin(key, sighting, 0), &mut patience, |failure| {
                    Some(failure.clone())
                })
                .await?
            }
        };
        Ok(match resolved {
            Ok(Some(value)) => Entry::Hit(read::<S, _>(value)?),
            Ok(None) => Entry::Absent,
            Err(mut lead) => {
                lead.start();
                Entry::Miss(Guard { lead })
            }
        })
    }
}

impl<'a, S: Storage> Guard<'a, S> {
    /// Whether the key has an old value, which other callers are served meanwhile.
    pub fn is_refresh(&self) -> bool {
        self.lead.refreshes
    }

    /// Gives the value to everyone who waits, and stores it unless the key was written or
    /// invalidated meanwhile.
    pub fn fill<V>(self, value: V) -> Result<S::Read<'a>, LoadError<AnyError>>
    where
        (S::OwnedKey, V): Storable<S>,
    {
        read::<S, _>(self.lead.fill(value, None)?)
    }

    /// Like [`fill`](Self::fill), with a TTL or tags for the entry.
    pub fn fill_with<V>(self, value: V, options: &EntryOptions) -> Result<S::Read<'a>, LoadError<AnyError>>
    where
        (S::OwnedKey, V): Storable<S>,
    {
        read::<S, _>(self.lead.fill(value, Some(options))?)
    }

    /// Says that the origin does not have the key. Any old value is removed.
    pub fn fill_absent(self) {
        self.lead.fill_absent();
    }

    /// Gives `error` to everyone who waits. Returns the old value instead, if that may be served.
    pub fn fail<E: Any + Send + Sync>(self, error: E) -> Result<S::Read<'a>, LoadError<E>> {
        let old = self.lead.fail(Failure::origin(error));
        read::<S, _>(old.map_err(|failure| failure.downcast().expect("it is our own error"))?)
    }
}

impl<S: Storage> fmt::Debug for Entry<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hit(_) => f.debug_tuple("Hit").finish_non_exhaustive(),
            Self::Absent => f.write_str("Absent"),
            Self::Miss(guard) => f.debug_tuple("Miss").field(guard).finish(),
        }
    }
}

impl<S: Storage> fmt::Debug for Guard<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("tenant", &self.lead.store.name)
            .field("is_refresh", &self.is_refresh())
            .finish_non_exhaustive()
    }
}
