//! What the policy knows about a resident entry.

use super::TICKS;
use super::census::Sizes;

/// Ages are pinned here, short of where the stamp would wrap.
pub(super) const MAX_AGE: u16 = 112;
pub(super) const MAX_USES: u16 = 7;

pub(super) const BYTES_PER_WEIGHT: usize = 24;

const STAMP: u16 = 0x7F;
const USES_SHIFT: u32 = 7;
const ZONE: u16 = 3 << 10;
const SIZE_SHIFT: u32 = 12;

/// Where an entry stands. A hit clears the lower bit, which moves it up a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub(super) enum Zone {
    Main = 0,
    /// New, and not hit since.
    Window = 1 << 10,
    /// Hit while watched.
    Rescued = 2 << 10,
    /// The worst main entry of its bucket when the hand last passed.
    Watched = 3 << 10,
}

/// A tenant's time, which passes only as its keys miss. It wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tick(pub u8);

/// An entry's size to within a factor of two, from 1 (under 64 bytes) to 15 (512 KiB or more).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub(super) u16);

impl Size {
    /// The size of an entry that takes `bytes`.
    #[inline]
    pub fn of(bytes: usize) -> Self {
        Self((bytes | 32).ilog2().min(19) as u16 - 4)
    }

    /// The size, in units of about `BYTES_PER_WEIGHT`.
    #[inline]
    pub(super) fn weight(self) -> u32 {
        1 << self.0
    }
}

/// The policy's bits of a slot. All zeros is a vacant slot.
///
/// ```text
///  15    12 11  10 9     7 6        0
/// +--------+------+-------+----------+
/// |  size  | zone | uses  |  stamp   |
/// +--------+------+-------+----------+
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct State(pub u16);

impl State {
    #[inline]
    pub(super) fn new(now: Tick, uses: u16, zone: Zone, size: Size) -> Self {
        Self(u16::from(now.0) & STAMP | uses.min(MAX_USES) << USES_SHIFT | zone as u16 | size.0 << SIZE_SHIFT)
    }

    /// The state after a hit, or `None` if that changes nothing. Hits within a tick are one use.
    #[inline]
    pub fn hit(self, now: Tick) -> Option<Self> {
        (self.age(now) != 0).then(|| {
            let used = self.0 + (u16::from(self.uses() < MAX_USES) << USES_SHIFT);
            Self(used & !(STAMP | Zone::Window as u16) | u16::from(now.0) & STAMP)
        })
    }

    /// The state after the entry is given a new value, which counts as a hit.
    #[inline]
    pub fn overwritten(self, now: Tick, size: Size) -> Self {
        Self(self.hit(now).unwrap_or(self).0 & !(15 << SIZE_SHIFT) | size.0 << SIZE_SHIFT)
    }

    #[inline]
    pub(super) fn age(self, now: Tick) -> u16 {
        u16::from(now.0).wrapping_sub(self.0) & STAMP
    }

    #[inline]
    pub(super) fn uses(self) -> u16 {
        self.0 >> USES_SHIFT & MAX_USES
    }

    #[inline]
    pub(super) fn size(self) -> Size {
        Size(self.0 >> SIZE_SHIFT)
    }

    #[inline]
    pub(super) fn is_in(self, zone: Zone) -> bool {
        self.0 & ZONE == zone as u16
    }

    #[inline]
    pub(super) fn moved_to(self, zone: Zone) -> Self {
        Self(self.0 & !ZONE | zone as u16)
    }

    /// The state once the hand has passed: no longer watched or rescued, and no older than
    /// `MAX_AGE`. An age that can grow no more must stop old uses from protecting the entry.
    #[inline]
    pub(super) fn swept(self, now: Tick) -> Self {
        let calm = if self.0 & Zone::Rescued as u16 != 0 { self.0 & !ZONE } else { self.0 };
        let pinned = calm & (ZONE | 15 << SIZE_SHIFT) | u16::from(now.0).wrapping_sub(MAX_AGE) & STAMP;
        Self(if self.age(now) > MAX_AGE && self.0 != 0 { pinned } else { calm })
    }

    /// The extra use wins ties with a candidate, which holds loops in place.
    #[inline]
    pub(super) fn wait(self, scale: Scale) -> Wait {
        let age = self.age(scale.now);
        // Without this, small dead entries would outlast large live ones.
        let left_over = !scale.current.contains(self.size()) & (age as i16 > TICKS as i16);
        let dead = scale.by_size & (left_over | (age as i16 >= MAX_AGE as i16));
        let wait = Wait::new(age, self.uses() + 1, self.size(), scale.by_size);
        if dead { Wait(Wait::DEAD.0 + 8 * age as i16) } else { wait }
    }
}

/// What entries are ranked by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scale {
    pub(super) now: Tick,
    pub(super) by_size: bool,
    /// The sizes that are still arriving.
    pub(super) current: Sizes,
}

/// The memory-time that an entry takes per use: idle ticks × size / (uses + 1). Higher is a better
/// victim. It is kept as the upper half of an `f32`, which orders like an integer, and is never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wait(pub(super) i16);

impl Wait {
    /// The least wait of an entry that is given up on. It is above that of any other.
    pub(super) const DEAD: Self = Self(0x7000);

    #[inline]
    pub(super) fn new(ticks: u16, uses: u16, size: Size, by_size: bool) -> Self {
        // Half a tick has passed on average even within a tick, and a size needs something to scale.
        let wait = (f32::from(ticks) + 0.5) / f32::from(uses + 1);
        Self((wait.to_bits() >> 16) as i16 + ((size.0 * u16::from(by_size)) << 7) as i16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hits_count_once_per_tick_and_promote() {
        let state = State::new(Tick(127), 6, Zone::Window, Size::of(100));
        assert_eq!(state.hit(Tick(127)), None);
        let state = state.hit(Tick(128)).unwrap();
        assert_eq!(state, State::new(Tick(0), 7, Zone::Main, Size::of(100)));
        let state = state.moved_to(Zone::Watched).hit(Tick(1)).unwrap();
        assert_eq!(state, State::new(Tick(1), 7, Zone::Rescued, Size::of(100)));
    }

    #[test]
    fn waits_rise_with_age_and_size_and_fall_with_uses() {
        let wait = |age, uses, bytes| {
            let scale = Scale { now: Tick(age), by_size: true, current: Sizes { least: 2, most: 15 } };
            State::new(Tick(0), uses, Zone::Main, Size::of(bytes)).wait(scale)
        };
        assert!(wait(9, 1, 100) > wait(8, 1, 100));
        assert!(wait(8, 1, 400) > wait(24, 1, 100));
        assert!(wait(8, 2, 100) < wait(8, 1, 100));
        assert!(wait(MAX_AGE as u8, 0, 100) > wait(100, 0, 1 << 20));
        assert!(wait(8, 7, 40) < wait(8, 7, 100) && wait(9, 7, 40) > wait(100, 0, 1 << 20));
    }
}
