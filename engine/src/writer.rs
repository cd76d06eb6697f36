//! From a user's key and value to an entry in a store.

use std::time::{Duration, Instant};

use floodwall_policies::expiry::{NEVER, Terms, jittered};

use crate::clock::millis;
use crate::config::{Settings, Timing};
use crate::limits::MAX_TAGS;
use crate::raw::draft::{BytesDraft, Draft};
use crate::raw::header::Extras;
use crate::raw::probe::{BytesProbe, Flat, Probe};
use crate::raw::typed::Typed;
use crate::remote::{Change, SharedWrite};
use crate::storage::RawValue;
use crate::store::{Condition, Features, tag_hash};
use crate::{Error, Ref, Storage};

/// What one entry has beside its key and value, for [`Tenant::insert_with`](crate::Tenant::insert_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EntryOptions {
    end: Option<End>,
    tags: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
enum End {
    After(Duration),
    At(Instant),
}

impl EntryOptions {
    /// Nothing beside the tenant's settings.
    pub const fn new() -> Self {
        Self { end: None, tags: Vec::new() }
    }

    /// The entry's own TTL, in place of the tenant's. It is exact, to the millisecond.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { end: Some(End::After(ttl)), ..self }
    }

    /// The instant at which the entry expires, in place of the tenant's TTL.
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { end: Some(End::At(deadline)), ..self }
    }

    /// Adds a tag, by which the entry can be [invalidated](crate::Tenant::invalidate_tag). An entry
    /// may have [`MAX_TAGS`], and each takes 8 bytes.
    pub fn tag(mut self, tag: impl AsRef<[u8]>) -> Self {
        self.tags.push(tag_hash(tag.as_ref()));
        self
    }
}

/// One write, waiting for its key and value.
#[allow(missing_debug_implementations, reason = "it is `pub` only to appear in sealed traits")]
pub struct Writer<'a, 'w, S: Storage> {
    pub(crate) store: &'a Typed<S::Layout>,
    pub(crate) condition: Condition<'w>,
    pub(crate) options: Option<&'w EntryOptions>,
    /// For a load: how many milliseconds it took. Its caller wants the value back.
    pub(crate) loaded_in: Option<u64>,
}

/// What came of a write.
#[allow(missing_debug_implementations, reason = "it is `pub` only to appear in sealed traits")]
pub struct Written<'a, S: Storage> {
    /// The error is boxed so that the result fits in registers.
    pub(crate) stored: Result<bool, Box<Error>>,
    /// For a load: the value, whether it was stored or not, unless it could not even be drafted.
    pub(crate) value: Option<Ref<'a, RawValue<S>>>,
}

impl<S: Storage> Written<'_, S> {
    /// Whether the entry was stored.
    #[inline(always)]
    pub(crate) fn result(self) -> Result<bool, Error> {
        self.stored.map_err(|error| *error)
    }

    #[inline(always)]
    pub(crate) fn check(self) -> Result<(), Error> {
        self.stored.map(drop).map_err(|error| *error)
    }
}

impl<'a, 'w, S: Storage> Writer<'a, 'w, S> {
    #[inline(always)]
    pub(crate) fn new(
        store: &'a Typed<S::Layout>,
        condition: Condition<'w>,
        options: Option<&'w EntryOptions>,
    ) -> Self {
        Self { store, condition, options, loaded_in: None }
    }

    /// Fills in the extras of an entry, or of an absence if there is none. Returns its heap bytes.
    #[inline(always)]
    pub(crate) fn describe(
        &self,
        entry: Option<(&S::Key, &S::Value)>,
        extras: &mut Option<Extras<'w>>,
    ) -> Result<usize, Error> {
        if self.options.is_none() && entry.is_some() && !self.store.has(Features::SETTINGS) {
            return Ok(0);
        }
        self.store.with_settings(|settings| self.describe_with(settings, entry, extras))
    }

    #[inline(always)]
    fn describe_with(
        &self,
        settings: &Settings,
        entry: Option<(&S::Key, &S::Value)>,
        extras: &mut Option<Extras<'w>>,
    ) -> Result<usize, Error> {
        let Some((key, value)) = entry else {
            let deadline = self.store.core.clock.now() + settings.timing.negative_ttl.unwrap_or(0);
            let deadline = self.store.bound_deadline(deadline);
            *extras = Some(Extras::new(Terms { deadline, ..Terms::ENDLESS }, &[], true));
            return Ok(0);
        };
        let (hooks, tags) = (settings.hooks::<S>(), self.options.map_or(&[][..], |options| &options.tags));
        if tags.len() > MAX_TAGS {
            return Err(Error::TooManyTags { count: tags.len() });
        }
        let computed = || hooks.and_then(|hooks| hooks.ttl.as_ref()?(key, value)).map(End::After);
        let end = self.options.and_then(|options| options.end).or_else(computed);
        if end.is_some() || settings.timing.ends_entries() || !tags.is_empty() {
            self.fill_extras(extras, &settings.timing, end, tags);
        }
        Ok(hooks.and_then(|hooks| hooks.weigher.as_ref()).map_or(0, |weigh| weigh(key, value)))
    }

    #[inline(never)]
    fn fill_extras(
        &self,
        extras: &mut Option<Extras<'w>>,
        timing: &Timing,
        end: Option<End>,
        tags: &'w [u64],
    ) {
        // The clock is read first, so that a pause here can only end the entry early. So can the
        // coarse clock's lag, by a thousandth at most.
        let own = end.map(|end| if let End::After(ttl) = end { millis(ttl) } else { 0 });
        let short = |millis: Option<u64>| millis.is_some_and(|millis| millis < 10_000);
        let is_short = short(own.or(timing.ttl)) || short(timing.idle) || short(timing.refresh_after);
        let now = if is_short { self.store.core.clock.now() } else { self.store.core.clock.coarse() };
        let ttl = match end {
            Some(End::At(deadline)) => Some(millis(deadline.saturating_duration_since(Instant::now()))),
            Some(End::After(_)) => own,
            None => timing.ttl.map(|ttl| jittered(ttl, timing.jitter, fastrand::u32(..))),
        };
        let after = |millis: Option<u64>| millis.map_or(NEVER, |millis| (now + millis).min(NEVER));
        let terms = Terms {
            deadline: self.store.bound_deadline(after(ttl)),
            gap: self.loaded_in.unwrap_or(0),
            idle: timing.idle.map(|period| (after(timing.idle), period)),
            refresh_at: after(timing.refresh_after),
            while_revalidating: timing.while_revalidating as u32,
            if_error: timing.if_error as u32,
        };
        extras.insert(Extras::NONE).set(terms, tags, false); // A copy would have to wait for its stores.
    }

    #[inline(always)]
    pub(crate) fn write<D: Draft<Layout = S::Layout>>(self, draft: D, hash: u64) -> Written<'a, S> {
        let mut value = None;
        let stored = self.store.insert(draft, hash, self.condition, self.loaded_in.and(Some(&mut value)));
        Written { stored, value }
    }

    /// Fails the write, and leaves the key absent.
    #[cold]
    pub(crate) fn refuse(self, key: &impl Probe<Layout = S::Layout>, error: Error) -> Written<'a, S> {
        self.store.remove(key, self.condition);
        self.store.note_failed_write(&error);
        Written { stored: Err(error.into()), value: None }
    }
}

impl<'a, S: Storage<Layout = Flat>> Writer<'a, '_, S> {
    /// Writes bytes that stand for `entry`, or an absence if that is `None`.
    #[inline(always)]
    pub(crate) fn write_bytes(
        self,
        key: &[u8],
        value: &[u8],
        entry: Option<(&S::Key, &S::Value)>,
    ) -> Written<'a, S> {
        let is_bare =
            matches!(self.condition, Condition::Always) && self.options.is_none() && entry.is_some();
        if is_bare && !self.store.has(Features::SETTINGS) && BytesDraft::new(key, value, None).is_ok() {
            return Written {
                stored: self.store.insert_bare(key, value).map(|()| !self.store.holds_nothing()),
                value: None,
            };
        }
        if self.store.is_shared() {
            self.write_shared_bytes(key, value, entry)
        } else {
            self.write_any_bytes(key, value, entry)
        }
    }

    #[inline(never)]
    fn write_any_bytes(
        self,
        key: &[u8],
        value: &[u8],
        entry: Option<(&S::Key, &S::Value)>,
    ) -> Written<'a, S> {
        let (hash, mut extras) = (self.store.index.prepare(&BytesProbe(key)), None);
        match self.describe(entry, &mut extras).and_then(|_| BytesDraft::new(key, value, extras.as_ref())) {
            Ok(draft) => self.write(draft, hash),
            Err(error) => self.refuse(&BytesProbe(key), error),
        }
    }

    #[inline(never)]
    fn write_shared_bytes(
        self,
        key: &[u8],
        value: &[u8],
        entry: Option<(&S::Key, &S::Value)>,
    ) -> Written<'a, S> {
        let may_be_declined = !matches!(self.condition, Condition::Always) && !self.store.holds_nothing();
        let (shared, written) = (self.share(key), self.write_any_bytes(key, value, entry));
        if let Some(shared) = shared.filter(|_| may_be_declined && matches!(written.stored, Ok(false))) {
            shared.cancel();
        }
        written
    }

    /// Puts the write on record for other processes, unless it is only the result of a load.
    #[inline(always)]
    pub(crate) fn share(&self, key: &[u8]) -> Option<SharedWrite<'a>> {
        self.store
            .share(|| (!matches!(self.condition, Condition::Landing(_))).then(|| Change::Insert(key.into())))
    }
}
