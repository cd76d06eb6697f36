//! The bits of a bucket: seven slots, and a word of their tags.

use floodwall_policies::eviction::State;
use floodwall_policies::sizing::SLOTS;
use wide::u8x16;

/// A slot's word.
///
/// ```text
///  63     48 47                 3 2      0
/// +---------+--------------------+--------+
/// |  state  |   item's address   | passed |
/// +---------+--------------------+--------+
/// ```
///
/// `passed` has nothing to do with the item. In lane `n` it counts the resident keys of class `n`
/// that went past this bucket. Once it reaches 7 it stays there, until the table is rebuilt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry(pub(super) u64);

impl Entry {
    const PASSED: u64 = 7;
    pub(super) const ADDRESS: u64 = (1 << 48) - 8;

    #[inline(always)]
    pub(super) fn address(self) -> usize {
        (self.0 & Self::ADDRESS) as usize
    }

    #[inline(always)]
    pub(super) fn state(self) -> State {
        State((self.0 >> 48) as u16)
    }

    #[inline(always)]
    pub(super) fn with(self, address: usize, state: State) -> Self {
        Self(u64::from(state.0) << 48 | address as u64 | self.0 & Self::PASSED)
    }

    #[inline(always)]
    pub(super) fn was_passed(self) -> bool {
        self.0 & Self::PASSED != 0
    }

    #[inline(always)]
    pub(super) fn counting(self, passed: i64) -> Self {
        if self.0 & Self::PASSED == Self::PASSED { self } else { Self(self.0.wrapping_add_signed(passed)) }
    }
}

/// Eight bits of a key's hash.
#[derive(Clone, Copy)]
pub(super) struct Tag(u8);

impl Tag {
    /// That of no key.
    pub(super) const VACANT: Self = Self(0);

    #[inline(always)]
    pub(super) fn of(hash: u64) -> Self {
        Self((hash as u8).max(1))
    }

    /// The lane in which the key is counted when it passes a bucket.
    #[inline(always)]
    pub(super) fn class(self) -> usize {
        (usize::from(self.0) * SLOTS) >> 8
    }
}

/// What a search needs to know of a bucket.
///
/// ```text
///  63 62    56 55    48       15     8 7      0
/// +--+--------+--------+-----+--------+--------+
/// |  | passed | tag 6  | ... | tag 1  | tag 0  |
/// +--+--------+--------+-----+--------+--------+
/// ```
///
/// `passed` has a bit for each slot whose count of that name is not zero.
#[derive(Clone, Copy)]
pub(super) struct Tags(pub(super) u64);

impl Tags {
    /// The lanes with `tag`.
    #[inline(always)]
    pub(super) fn lanes(self, tag: Tag) -> Lanes {
        let tags = u8x16::from(u128::from(self.0).to_le_bytes());
        Lanes(tags.simd_eq(u8x16::splat(tag.0)).to_bitmask() & ((1 << SLOTS) - 1))
    }

    /// With `tag` set in a vacant lane, or cleared from one that has it.
    #[inline(always)]
    pub(super) fn flipped(self, lane: usize, tag: Tag) -> Self {
        Self(self.0 ^ u64::from(tag.0) << (8 * lane))
    }

    #[inline(always)]
    pub(super) fn was_passed(self, class: usize) -> bool {
        self.0 >> (8 * SLOTS + class) & 1 != 0
    }

    #[inline(always)]
    pub(super) fn with_passed(self, class: usize, passed: bool) -> Self {
        let bit = 8 * SLOTS + class;
        Self(self.0 & !(1 << bit) | u64::from(passed) << bit)
    }
}

/// The lanes of a bucket that a test picked, as bits.
pub(super) struct Lanes(u32);

impl Iterator for Lanes {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}
