//! Reading a snapshot into a cache, in one pass and constant memory.
//!
//! Entries go in with the popularity that they had, and skip admission. So where they do not all
//! fit, the policy's usual victims are the coldest, and the hottest stay. Each tenant is held to the
//! same share of the cache as it had of the snapshot, or the first would crowd out the rest.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::records::{EntryRecord, RecordReader, TenantRecord, Value};
use super::{Skipped, SnapshotError, SnapshotFault, SnapshotReport};
use crate::clock::millis;
use crate::raw::draft::{BlankDraft, BytesDraft, Draft};
use crate::raw::header::Extras;
use crate::raw::probe::BytesProbe;
use crate::runtime::{Core, Handle};
use crate::store::{Condition, Store};
use crate::{Cache, Error};

/// How far ahead of the clock a snapshot may be dated, as one from another machine can be.
const SKEW: Duration = Duration::from_secs(2);

impl Cache {
    /// Fills the cache from a file that [`save`](Self::save) wrote at most `max_age` ago. If not all
    /// entries fit, it keeps the most popular.
    ///
    /// A snapshot cannot know what has changed since, so `max_age` bounds how outdated a value can
    /// be. Call this before the cache takes traffic: a tenant that has had any write or invalidation
    /// is skipped. Tenants may be given their settings before or after.
    ///
    /// ```
    /// use floodwall::Cache;
    /// use std::time::Duration;
    ///
    /// let cache = Cache::new(64 << 20)?;
    /// if let Err(error) = cache.restore("cache.snapshot", Duration::from_secs(300)) {
    ///     eprintln!("starting cold: {error}");
    /// }
    /// # Ok::<(), floodwall::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the file is missing, too old, damaged or no snapshot. Entries from before the damage have
    /// passed their checksums, and stay.
    pub fn restore(
        &self,
        path: impl AsRef<Path>,
        max_age: Duration,
    ) -> Result<SnapshotReport, SnapshotError> {
        let restore = |path| self.read_snapshot(File::open(path)?, max_age);
        restore(path.as_ref()).map_err(|fault| fault.at(path.as_ref()))
    }

    fn read_snapshot(&self, file: impl Read, max_age: Duration) -> Result<SnapshotReport, SnapshotFault> {
        let (core, mut report) = (self.core(), SnapshotReport::default());
        let (mut records, heading) = RecordReader::new(file)?;
        let (now, date) = (core.clock.now(), core.clock.date());
        let age = date.saturating_sub(heading.date);
        if heading.date > date + SKEW {
            return Err(SnapshotFault::FromTheFuture(heading.date - date));
        } else if age > max_age {
            return Err(SnapshotFault::TooOld { age, max_age });
        }
        let shift = now as i64 - (heading.now + millis(age)) as i64;
        let scale = core.ledger.ceiling() as f64 / heading.memory as f64;

        while let Some(tenant) = records.tenant()? {
            let store = match open(core, &tenant) {
                Ok(store) => store,
                Err(why) => {
                    report.skipped.push((tenant.name, why));
                    continue;
                }
            };
            let share = if scale < 1.0 { (tenant.memory as f64 * scale) as usize } else { usize::MAX };
            let filled = fill(&store, &mut records, shift, share.max(store.account.reserved()));
            report.entries += store.stats().0.entries;
            filled?;
            match store.is_written() {
                true => report.skipped.push((tenant.name, Skipped::Written)),
                false => report.tenants += 1,
            }
        }
        Ok(report)
    }
}

fn open(core: &Core, tenant: &TenantRecord) -> Result<Handle, Skipped> {
    let store = core.find_or_create_unclaimed(&tenant.name, tenant.schema).map_err(|_| Skipped::NoRoom)?;
    if store.schema() != Some(tenant.schema) {
        Err(Skipped::OtherStorage)
    } else if store.is_shared() {
        Err(Skipped::Shared)
    } else if store.is_written() || core.may_have_forgotten_writes(&tenant.name) {
        Err(Skipped::Written)
    } else {
        Ok(store)
    }
}

/// Reads a tenant's entries into about `share` bytes. Their times move on by `shift`.
fn fill(
    store: &Store,
    records: &mut RecordReader<impl Read>,
    shift: i64,
    share: usize,
) -> Result<(), SnapshotFault> {
    let now = store.core.clock.now();
    while let Some((mut entry, value)) = records.entry()?.filter(|_| !store.is_written()) {
        entry.terms = entry.terms.shifted(shift);
        if entry.terms.end() > now && entry.value_len <= share {
            value.next_key().inspect(|key| _ = store.index.prepare(&BytesProbe(key)));
            put(store, &entry, value)?;
            if store.account.granted() > share {
                store.evict_down_to(share, store.index.hasher.bytes(entry.key));
            }
        }
    }
    Ok(())
}

/// An entry that the cache refuses is left out, as it would be if it had been evicted.
#[inline]
fn put(store: &Store, entry: &EntryRecord<'_>, mut value: Value<'_, impl Read>) -> Result<(), SnapshotFault> {
    fn insert(store: &Store, entry: &EntryRecord<'_>, draft: Result<impl Draft, Error>) {
        if let Ok(draft) = draft {
            let _ = store.insert(
                draft,
                store.index.hasher.bytes(entry.key),
                Condition::Unwritten(entry.heat),
                None,
            );
        }
    }
    let (key, len) = (entry.key, entry.value_len);
    let extras = (entry.terms.is_timed() || !entry.tags.is_empty())
        .then(|| Extras::new(entry.terms, entry.tags, false));
    let mut read = Ok(());
    if let Some(value) = value.try_borrow() {
        insert(store, entry, BytesDraft::new(key, value, extras.as_ref()));
    } else if store.core.memory.items.geometry().class(len).is_some() {
        let mut copy = vec![0; len];
        value.copy_to(&mut copy)?;
        insert(store, entry, BytesDraft::new(key, &copy, extras.as_ref()));
    } else {
        let mut fill = |out: &mut [u8]| {
            read = value.copy_to(out);
            read.is_ok()
        };
        insert(store, entry, BlankDraft::new(key, len, extras.as_ref(), &mut fill));
    }
    read
}
