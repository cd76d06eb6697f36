//! Why a load failed.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Error;

/// The error of a loader that is registered on a tenant.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The error of another caller's loader, whose type is not known. It can be downcast.
pub type AnyError = dyn Any + Send + Sync;

/// Why a load gave no value. `E` is the loader's own error.
#[derive(Debug)]
#[non_exhaustive]
pub enum LoadError<E: ?Sized> {
    /// The loader failed. Everyone who waited for it gets the same error.
    Origin(Arc<E>),
    /// The origin is known not to have the key, and the call has no way to return `None`.
    Absent,
    /// The tenant's validator refused the key.
    InvalidKey,
    /// Another caller's load took longer than this. The next call starts a new one.
    TimedOut(Duration),
    /// The tenant had as many loads running as it may, for this long.
    Busy(Duration),
    /// A loader asked for the key that it is loading.
    Recursive,
    /// The tenant's registered loader panicked, or its executor dropped it.
    Abandoned,
    /// The call needs a registered loader, and the tenant has none.
    NoLoader,
    /// A bulk loader was asked for one number of keys, and gave another number of values.
    #[allow(missing_docs)]
    WrongCount { keys: usize, values: usize },
    /// The key or the value is one that no cache can hold. A cache that is merely full is no error.
    Cache(Error),
}

impl<E: ?Sized> LoadError<E> {
    /// The same error with its origin converted, or `None` if `convert` cannot.
    pub(super) fn map_origin<F: ?Sized>(
        &self,
        convert: impl FnOnce(Arc<E>) -> Option<Arc<F>>,
    ) -> Option<LoadError<F>> {
        Some(match *self {
            Self::Origin(ref error) => LoadError::Origin(convert(Arc::clone(error))?),
            Self::Absent => LoadError::Absent,
            Self::InvalidKey => LoadError::InvalidKey,
            Self::TimedOut(after) => LoadError::TimedOut(after),
            Self::Busy(after) => LoadError::Busy(after),
            Self::Recursive => LoadError::Recursive,
            Self::Abandoned => LoadError::Abandoned,
            Self::NoLoader => LoadError::NoLoader,
            Self::WrongCount { keys, values } => LoadError::WrongCount { keys, values },
            Self::Cache(ref error) => LoadError::Cache(error.clone()),
        })
    }
}

/// A failure on its way from a leader to its followers.
pub(super) type Failure = LoadError<AnyError>;

impl Failure {
    pub(super) fn origin(error: impl Any + Send + Sync) -> Self {
        Self::Origin(Arc::new(error))
    }

    /// `None` if it came from a loader with another type of error.
    pub(super) fn downcast<E: Any + Send + Sync>(&self) -> Option<LoadError<E>> {
        self.map_origin(|error| error.downcast().ok())
    }
}

impl<E: ?Sized> Clone for LoadError<E> {
    fn clone(&self) -> Self {
        self.map_origin(Some).expect("every origin converts")
    }
}

impl<E: ?Sized> From<Error> for LoadError<E> {
    fn from(error: Error) -> Self {
        Self::Cache(error)
    }
}

impl<E: ?Sized> LoadError<E> {
    fn describe(
        &self,
        f: &mut fmt::Formatter<'_>,
        origin: impl FnOnce(&E, &mut fmt::Formatter<'_>) -> fmt::Result,
    ) -> fmt::Result {
        match self {
            Self::Origin(error) => origin(error, f),
            Self::Absent => {
                f.write_str("the origin does not have the key: use an optional load to get `None`")
            }
            Self::InvalidKey => f.write_str("the tenant's validator refused the key"),
            Self::TimedOut(after) => {
                write!(f, "another caller's load of the key did not end within {after:?}")
            }
            Self::Busy(after) => {
                write!(f, "the tenant's limit on concurrent loads gave no turn within {after:?}")
            }
            Self::Recursive => f.write_str("a loader asked for the key that it is loading"),
            Self::Abandoned => f.write_str("the tenant's loader panicked, or was dropped by its executor"),
            Self::NoLoader => f.write_str("the tenant has no loader: register one, or call `get_or_load`"),
            Self::WrongCount { keys, values } => {
                write!(f, "a bulk loader gave {values} values for {keys} keys")
            }
            Self::Cache(error) => fmt::Display::fmt(error, f),
        }
    }
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, |error, f| write!(f, "the loader failed: {error}"))
    }
}

impl fmt::Display for LoadError<AnyError> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, |_, f| f.write_str("another caller's loader failed"))
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for LoadError<E> {}
impl std::error::Error for LoadError<AnyError> {}
