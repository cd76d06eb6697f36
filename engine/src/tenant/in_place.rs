//! Writing a value where it is to be stored.

use crate::raw::draft::BlankDraft;
use crate::raw::probe::BytesProbe;
use crate::store::Condition;
use crate::writer::Writer;
use crate::{Bytes, EntryOptions, Error, Tenant};

impl Tenant {
    /// Like [`insert_with`](Self::insert_with), for a value of `len` bytes that `fill` writes. A large
    /// one is written straight into the cache's memory, with no buffer and no copy, unless the tenant
    /// has a [`ttl_from`](crate::TenantConfig::ttl_from), which must see it first.
    ///
    /// `fill` gets zeros, and runs outside any lock. It need not be called if nothing can be stored.
    ///
    /// ```
    /// use floodwall::{Cache, EntryOptions};
    /// use std::io::Read;
    ///
    /// let files = Cache::new(64 << 20)?.tenant("files")?;
    /// let mut file = std::io::repeat(7);
    /// files.insert_in_place("video", 8 << 20, &EntryOptions::new(), |value| file.read_exact(value))?;
    /// assert_eq!(files.get("video").unwrap().len(), 8 << 20);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `fill`, and those of [`insert`](Self::insert). The key is then absent.
    pub fn insert_in_place<E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        len: usize,
        options: &EntryOptions,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (key, writer) =
            (key.as_ref(), Writer::<Bytes>::new(&self.store, Condition::Always, Some(options)));
        let is_small = self.store.core.memory.items.geometry().class(len).is_some();
        let has_hook = self
            .store
            .with_settings(|settings| settings.hooks::<Bytes>().is_some_and(|hooks| hooks.ttl.is_some()));
        if is_small || (has_hook && len <= self.store.core.ledger.budget()) {
            let mut value = vec![0; len];
            fill(&mut value).inspect_err(|_| _ = self.remove(key))?;
            return Ok(self.insert_with(key, value, options)?);
        }

        let _shared = writer.share(key);
        let (mut extras, mut fill, mut failure) = (None, Some(fill), None);
        let mut fill = |value: &mut [u8]| {
            fill.take().is_some_and(|fill| fill(value).map_err(|error| failure = Some(error)).is_ok())
        };
        let described = if has_hook { Ok(0) } else { writer.describe(Some((key, &[])), &mut extras) };
        let written = match described.and_then(|_| BlankDraft::new(key, len, extras.as_ref(), &mut fill)) {
            Ok(draft) => writer.write(draft, self.store.index.hasher.bytes(key)),
            Err(error) => writer.refuse(&BytesProbe(key), error),
        };
        failure.map_or(written.check().map_err(E::from), Err)
    }
}
