//! Keys and values, computed from numbers so that producing one reads no table.

use std::sync::LazyLock;

/// The length of every key.
pub const KEY_LEN: usize = 24;

/// The length of the longest value that [`value`] can lend.
pub const MAX_VALUE_LEN: usize = 8 << 20;

/// The key numbered `id`. Its first eight bytes are `scramble(id)`, little-endian.
#[inline]
pub fn key(id: u64) -> [u8; KEY_LEN] {
    let mut key = [b':'; KEY_LEN];
    key[..8].copy_from_slice(&scramble(id).to_le_bytes());
    key[16..].copy_from_slice(&id.to_le_bytes());
    key
}

/// A value of `len` bytes. The first call makes the buffer behind all values resident.
#[inline]
pub fn value(len: usize) -> &'static [u8] {
    static BUFFER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b'v'; MAX_VALUE_LEN]);
    &BUFFER[..len]
}

/// A number that looks random, but depends only on `id`: the output function of SplitMix64.
#[inline]
pub fn scramble(id: u64) -> u64 {
    let id = id.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let id = (id ^ (id >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let id = (id ^ (id >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    id ^ (id >> 31)
}

/// A number below `bound`, evenly spread over the values of `id`.
#[inline]
pub fn pick(id: u64, bound: u64) -> u64 {
    ((u128::from(scramble(id)) * u128::from(bound)) >> 64) as u64
}
