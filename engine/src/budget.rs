//! How much memory a cache may have.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Error;

/// The memory that a cache may have: a number of bytes, or a [share](Self::share) of what there is.
///
/// It covers everything that the cache retains, not only keys and values. Zero turns caching off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(Amount);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Bytes(usize),
    Share(f64),
}

impl Budget {
    /// A share, above 0 and at most 1, of the memory limit of this process's container (its cgroup),
    /// or of the machine's memory if that is less. It is read when the cache is built or resized.
    ///
    /// ```
    /// use floodwall::{Budget, Cache};
    ///
    /// let cache = Cache::new(Budget::share(0.05))?;
    /// assert!(cache.stats().budget > 0);
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    pub fn share(share: f64) -> Self {
        Self(Amount::Share(share))
    }

    pub(crate) fn bytes(self) -> Result<usize, Error> {
        match self.0 {
            Amount::Bytes(bytes) => Ok(bytes),
            Amount::Share(share) => {
                Error::check_range("a share of memory", share, 1e-6..=1.0)?;
                Ok((system_memory().ok_or(Error::UnknownMemory)? as f64 * share) as usize)
            }
        }
    }
}

impl From<usize> for Budget {
    fn from(bytes: usize) -> Self {
        Self(Amount::Bytes(bytes))
    }
}

fn system_memory() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let container = system.process(pid).and_then(|process| process.cgroup_limits());
    Some(container.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory()))
        .filter(|&bytes| bytes > 0)
}
