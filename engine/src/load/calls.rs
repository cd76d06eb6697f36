//! `get_or_load` and its kin.

use std::any::Any;
use std::pin::Pin;

use super::error::Failure;
use super::lead::Loaded;
use super::scope::Scope;
use super::steps::{Sighting, Step, read};
use super::wait::{Patience, finish};
use crate::{LoadError, Storable, Storage, Tenant, ToKey};

/// Makes the future of a miss out of line, which keeps its caller's future and each hit small.
#[inline(never)]
fn boxed<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}

/// # Loading
///
/// However many threads and tasks miss one key, one loader runs, and all get its value or its error.
/// If its caller is cancelled or panics, one of the others takes over with its own loader. A write
/// or an invalidation during a load keeps that load's result from being stored.
impl<S: Storage> Tenant<S> {
    /// The value of `key`, from `load` if the cache does not have it.
    ///
    /// ```
    /// let users = floodwall::Cache::new(64 << 20)?.tenant("users")?;
    /// let role = users.get_or_load("alice", || std::io::Result::Ok("admin"))?;
    /// assert_eq!(*role, *b"admin");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The loader's own error, which is not cached, or one of the others in [`LoadError`].
    #[inline(always)]
    pub fn get_or_load<Q, V, E>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<S::Read<'_>, LoadError<E>>
    where
        Q: ToKey<S> + ?Sized,
        (S::OwnedKey, V): Storable<S>,
        E: Any + Send + Sync,
    {
        self.get_or_load_optional(key, || load().map(Some))?.ok_or(LoadError::Absent)
    }

    /// Like [`get_or_load`](Self::get_or_load), for keys that the origin may not have. With a
    /// [`negative_ttl`](crate::TenantConfig::negative_ttl), a `None` is remembered.
    #[inline(always)]
    pub fn get_or_load_optional<Q, V, E>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<S::Read<'_>>, LoadError<E>>
    where
        Q: ToKey<S> + ?Sized,
        (S::OwnedKey, V): Storable<S>,
        E: Any + Send + Sync,
    {
        #[inline(never)]
        fn out_of_line<T>(f: impl FnOnce() -> T) -> T {
            f()
        }
        match self.glance(key) {
            Ok(hit) => read::<S, E>(hit).map(Some),
            Err(sighting) => {
                out_of_line(|| finish(self.miss(key, sighting, Patience::BLOCKING, async { load() })))?
                    .map(read::<S, E>)
                    .transpose()
            }
        }
    }

    /// Like [`get_or_load`](Self::get_or_load), on any executor. `load` is polled only if it is needed.
    #[inline]
    pub async fn get_or_load_async<Q, V, E>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<S::Read<'_>, LoadError<E>>
    where
        Q: ToKey<S> + ?Sized,
        (S::OwnedKey, V): Storable<S>,
        E: Any + Send + Sync,
    {
        let miss = match self.glance(key) {
            Ok(hit) => return read::<S, E>(hit),
            Err(sighting) => {
                boxed(|| self.miss(key, sighting, Patience::ASYNC, async { load.await.map(Some) }))
            }
        };
        read::<S, E>(miss.await?.ok_or(LoadError::Absent)?)
    }

    /// Like [`get_or_load_optional`](Self::get_or_load_optional), on any executor.
    #[inline]
    pub async fn get_or_load_optional_async<Q, V, E>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<S::Read<'_>>, LoadError<E>>
    where
        Q: ToKey<S> + ?Sized,
        (S::OwnedKey, V): Storable<S>,
        E: Any + Send + Sync,
    {
        let miss = match self.glance(key) {
            Ok(hit) => return read::<S, E>(hit).map(Some),
            Err(sighting) => boxed(|| self.miss(key, sighting, Patience::ASYNC, load)),
        };
        miss.await?.map(read::<S, E>).transpose()
    }

    pub(super) async fn miss<'a, Q, V, E>(
        &'a self,
        key: &Q,
        sighting: Option<Sighting<'a, S::Layout>>,
        mut patience: Patience,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Loaded<'a, S>, LoadError<E>>
    where
        Q: ToKey<S> + ?Sized,
        (S::OwnedKey, V): Storable<S>,
        E: Any + Send + Sync,
    {
        let mut lead = match self.begin(key, sighting, 0) {
            Ok(Step::Lead(lead)) if lead.is_unhindered() => lead,
            step => match self.resolve(key, step, &mut patience, Failure::downcast).await? {
                Ok(loaded) => return Ok(loaded),
                Err(lead) => lead,
            },
        };
        lead.start();
        let result = Scope::of(&lead.flight).run(load).await.map_err(Failure::origin);
        lead.finish(result, None).map_err(|failure| failure.downcast().expect("it is our own error"))
    }
}
