//! Filling a tenant before it takes traffic.

use std::any::Any;
use std::sync::{Mutex, PoisonError};
use std::{fmt, thread};

use futures_util::future::join_all;

use super::wait::{Patience, finish};
use crate::limits::MAX_WARM_CONCURRENCY;
use crate::{Error, LoadError, Storable, Storage, Tenant, ToKey};

/// How far a pre-warm has come.
#[derive(Debug)]
#[non_exhaustive]
pub struct WarmProgress<E> {
    /// The keys that now have a value, whether or not it had to be loaded.
    pub present: usize,
    /// The keys that the origin does not have.
    pub absent: usize,
    /// The keys whose loads failed. They do not stop the rest.
    pub failed: usize,
    /// Why the first of those did.
    pub first_error: Option<LoadError<E>>,
}

impl<E> WarmProgress<E> {
    /// The keys that have been dealt with.
    pub fn done(&self) -> usize {
        self.present + self.absent + self.failed
    }
}

type Report<'a, E> = Box<dyn FnMut(&WarmProgress<E>) + Send + 'a>;

/// A pre-warm that is about to run. See [`Tenant::warm`].
#[must_use = "nothing is loaded until it is run"]
pub struct Warming<'a, S: Storage, I, E> {
    tenant: &'a Tenant<S>,
    concurrency: usize,
    /// The keys that are left, the progress so far, and who wants to hear of it.
    shared: Mutex<(I, WarmProgress<E>, Option<Report<'a, E>>)>,
}

impl<S: Storage> Tenant<S> {
    /// Prepares to load each of `keys` that is missing, a few at a time.
    ///
    /// ```
    /// let users = floodwall::Cache::new(64 << 20)?.tenant("users")?;
    /// let progress = users
    ///     .warm(["alice", "bob", "nobody"])
    ///     .concurrency(2)
    ///     .on_progress(|progress| println!("{} done", progress.done()))
    ///     .run(|&name| std::io::Result::Ok((name != "nobody").then_some("guest")))?;
    /// assert_eq!((progress.present, progress.absent, progress.failed), (2, 1, 0));
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    pub fn warm<I: IntoIterator<Item: ToKey<S>>, E>(&self, keys: I) -> Warming<'_, S, I::IntoIter, E> {
        let progress = WarmProgress { present: 0, absent: 0, failed: 0, first_error: None };
        Warming { tenant: self, concurrency: 8, shared: Mutex::new((keys.into_iter(), progress, None)) }
    }
}

impl<'a, S: Storage, I: Iterator<Item: ToKey<S>>, E: Any + Send + Sync> Warming<'a, S, I, E> {
    /// The most keys that load at once, from 1 to [`MAX_WARM_CONCURRENCY`]. The default is 8.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Calls `report` after each key.
    pub fn on_progress(mut self, report: impl FnMut(&WarmProgress<E>) + Send + 'a) -> Self {
        self.shared.get_mut().unwrap_or_else(PoisonError::into_inner).2 = Some(Box::new(report));
        self
    }

    /// Loads the keys on threads of its own, and returns when all are done.
    ///
    /// # Errors
    ///
    /// If the concurrency is out of range.
    pub fn run<V>(
        self,
        load: impl Fn(&I::Item) -> Result<Option<V>, E> + Sync,
    ) -> Result<WarmProgress<E>, Error>
    where
        I: Send,
        (S::OwnedKey, V): Storable<S>,
    {
        let work = || finish(self.work(Patience::BLOCKING, |key| std::future::ready(load(key))));
        let workers = self.workers()?;
        thread::scope(|scope| {
            // With fewer threads than were asked for, it only takes longer.
            workers
                .skip(1)
                .map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                .for_each(drop);
            work();
        });
        Ok(self.into_progress())
    }

    /// Like [`run`](Self::run), within the calling task.
    pub async fn run_async<V, F>(self, load: impl Fn(&I::Item) -> F) -> Result<WarmProgress<E>, Error>
    where
        F: Future<Output = Result<Option<V>, E>>,
        (S::OwnedKey, V): Storable<S>,
    {
        join_all(self.workers()?.map(|_| self.work(Patience::ASYNC, &load))).await;
        Ok(self.into_progress())
    }

    fn workers(&self) -> Result<std::ops::Range<usize>, Error> {
        Error::check_range(
            "the concurrency of a pre-warm",
            self.concurrency as f64,
            1.0..=MAX_WARM_CONCURRENCY as f64,
        )?;
        Ok(0..self.concurrency)
    }

    async fn work<V, F>(&self, patience: Patience, load: impl Fn(&I::Item) -> F)
    where
        F: Future<Output = Result<Option<V>, E>>,
        (S::OwnedKey, V): Storable<S>,
    {
        let lock = || self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || lock().0.next();
        while let Some(key) = next() {
            let sighting = self.tenant.look_again(&key);
            let result =
                self.tenant.miss(&key, sighting, patience.afresh(), async { load(&key).await }).await;
            let (_, progress, report) = &mut *lock();
            match result {
                Ok(Some(_)) => progress.present += 1,
                Ok(None) => progress.absent += 1,
                Err(error) => {
                    progress.failed += 1;
                    progress.first_error.get_or_insert(error);
                }
            }
            report.iter_mut().for_each(|report| report(progress));
        }
    }

    fn into_progress(self) -> WarmProgress<E> {
        self.shared.into_inner().unwrap_or_else(PoisonError::into_inner).1
    }
}

impl<S: Storage, I, E> fmt::Debug for Warming<'_, S, I, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warming")
            .field("tenant", self.tenant)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}
