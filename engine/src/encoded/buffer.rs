//! Where an encoding is put together.

use std::ops::Deref;

use postcard::ser_flavors::Flavor;
use serde::Serialize;

use super::completeness;
use crate::Error;
use crate::raw::probe::{BytesProbe, Flat, Hasher, Probe};

/// An encoding, which stays on the stack up to `N` bytes.
pub(super) struct Buffer<const N: usize> {
    short: [u8; N],
    /// Beyond `N` once the bytes are in `long`.
    len: usize,
    long: Vec<u8>,
}

impl<const N: usize> Buffer<N> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { short: [0; N], len: 0, long: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn encode<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        completeness::check(value).map_err(Error::codec::<T>)?;
        postcard::serialize_with_flavor(value, self).map_err(Error::codec::<T>)
    }

    #[inline(never)]
    fn push_long(&mut self, bytes: &[u8]) {
        if self.len <= N {
            self.long.reserve(2 * N + bytes.len());
            self.long.extend_from_slice(&self.short[..self.len]);
        }
        self.long.extend_from_slice(bytes);
    }
}

impl<const N: usize> Deref for Buffer<N> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.short.get(..self.len).unwrap_or(&self.long)
    }
}

impl<const N: usize> Flavor for &mut Buffer<N> {
    type Output = ();

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match (self.short.get_mut(self.len..self.len + bytes.len()), bytes) {
            (Some([room]), &[byte]) => *room = byte, // Most lengths and numbers, without a call.
            (Some(room), _) => room.copy_from_slice(bytes),
            (None, _) => self.push_long(bytes),
        }
        self.len += bytes.len();
        Ok(())
    }

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline(always)]
    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// An encoded key. One that could not be encoded is no entry's.
pub(super) struct EncodedKey {
    pub(super) bytes: Buffer<64>,
    pub(super) error: Option<Box<Error>>,
}

impl EncodedKey {
    #[inline(always)]
    pub(super) fn new(key: &(impl Serialize + ?Sized)) -> Self {
        let mut this = Self { bytes: Buffer::new(), error: None };
        this.error = this.bytes.encode(key).err().map(Box::new);
        this
    }
}

impl Probe for EncodedKey {
    type Layout = Flat;

    #[inline(always)]
    fn hash(&self, hasher: &Hasher) -> u64 {
        hasher.bytes(&self.bytes)
    }

    #[inline(always)]
    fn is(&self, key: &[u8]) -> bool {
        self.error.is_none() && BytesProbe(&*self.bytes).is(key)
    }
}
