//! How good a victim each entry of a bucket is. All its lanes are worked on at once.

use wide::{i16x8, i32x8};

use super::census::Sizes;
use super::state::{MAX_AGE, MAX_USES, SIZE_SHIFT, STAMP, USES_SHIFT, ZONE, Zone};
use super::{LANES, Size, State, TICKS, Tick};

/// The memory-time that an entry takes per use: idle ticks × size / uses. Higher is a better victim.
/// It is kept as the upper half of an `f32`, which orders like an integer, and is above the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wait(pub(super) i16);

impl Wait {
    /// The least wait of an entry that is given up on. It is above that of any other.
    const DEAD: i16 = 0x4A00;
    /// The wait of a key with no history.
    pub(super) const UNKNOWN: Self = Self(Self::DEAD - 1);
    const DOUBLING: i16 = 1 << 7;

    /// The wait of a missed key that has been away for `gap` ticks.
    #[inline(always)]
    pub(super) fn of_candidate(gap: u16, uses: u16, size: Size, scale: Scale) -> Self {
        let [gap, uses, size] = [gap, uses, size.0].map(|number| i16x8::splat(number as i16));
        Self(scale.waits(gap, uses, 1, size).to_array()[0])
    }

    #[inline]
    pub(super) fn quarter(self) -> Self {
        Self(self.0 - 2 * Self::DOUBLING)
    }

    /// A step of a running median, which starts as the default.
    #[inline]
    pub(super) fn nudged_towards(self, sample: Self) -> Self {
        let step = Self::DOUBLING / 8;
        if self == Self::default() { sample } else { Self(sample.0.clamp(self.0 - step, self.0 + step)) }
    }
}

/// What entries are ranked by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scale {
    pub(super) now: Tick,
    pub(super) by_size: bool,
    /// The sizes that are still arriving, and their mean.
    pub(super) current: Sizes,
    pub(super) typical: Size,
}

impl Scale {
    #[inline(always)]
    fn waits(self, ticks: i16x8, uses: i16x8, extra_uses: i16, sizes: i16x8) -> i16x8 {
        // Half a tick has passed on average even within a tick, and a size needs something to scale.
        let float = |numbers: i16x8| i32x8::from_i16x8(numbers).round_float();
        let waits = float(ticks + ticks + 1) / float(uses + extra_uses);
        let waits = i16x8::from_i32x8_saturate((waits.to_bits() >> 16u32).cast_signed()) - Wait::DOUBLING;
        if !self.by_size {
            return waits;
        }
        // Being small is no merit in an entry that has never been used: a cache that is only
        // written to keeps what it is given, large and small alike.
        waits + uses.simd_eq(0).select(i16x8::splat(self.typical.0 as i16), sizes) * Wait::DOUBLING
    }
}

/// The states of one bucket. Tests on them give a lane of ones or of zeros.
#[derive(Clone, Copy)]
pub(super) struct States(pub(super) i16x8);

impl From<[State; LANES]> for States {
    #[inline(always)]
    fn from(states: [State; LANES]) -> Self {
        Self(i16x8::from(std::array::from_fn(|lane| states[lane].0 as i16)))
    }
}

impl States {
    #[inline(always)]
    fn ages(self, now: Tick) -> i16x8 {
        (i16x8::splat(now.0.into()) - self.0) & STAMP as i16
    }

    #[inline(always)]
    pub(super) fn sizes(self) -> i16x8 {
        self.0 >> SIZE_SHIFT & 15
    }

    #[inline(always)]
    pub(super) fn are_in(self, zone: Zone) -> i16x8 {
        (self.0 & ZONE as i16).simd_eq(zone as i16)
    }

    /// The lanes that are occupied, and not in the window.
    #[inline(always)]
    pub(super) fn are_main(self) -> i16x8 {
        !(self.0.simd_eq(0) | self.are_in(Zone::Window))
    }

    #[inline(always)]
    pub(super) fn watched_where(self, lanes: i16x8) -> Self {
        Self(self.0 | lanes & Zone::Watched as i16)
    }

    /// The states once the hand has passed: no longer watched or rescued, and no older than
    /// `MAX_AGE`. An age that can grow no more must stop old uses from protecting the entry.
    #[inline(always)]
    pub(super) fn swept(self, now: Tick) -> Self {
        let calm = self.0 & !((self.0 & Zone::Rescued as i16).simd_ne(0) & ZONE as i16);
        let oldest = i16::from(now.0).wrapping_sub(MAX_AGE as i16) & STAMP as i16;
        let pinned = calm & !(STAMP | MAX_USES << USES_SHIFT) as i16 | oldest;
        Self((self.ages(now).simd_gt(MAX_AGE as i16) & self.0.simd_ne(0)).select(pinned, calm))
    }

    /// Each lane's `Wait`. A use more than a candidate gets wins ties, which holds loops in place.
    #[inline(always)]
    pub(super) fn waits(self, scale: Scale) -> i16x8 {
        let (ages, sizes) = (self.ages(scale.now), self.sizes());
        let waits = scale.waits(ages, self.0 >> USES_SHIFT & MAX_USES as i16, 2, sizes);
        if !scale.by_size {
            return waits;
        }
        // Without this, small dead entries would outlast large live ones.
        let left_over =
            sizes.simd_lt(i16::from(scale.current.least)) | sizes.simd_gt(i16::from(scale.current.most));
        let dead = left_over & ages.simd_gt(TICKS as i16) | ages.simd_ge(MAX_AGE as i16);
        dead.select(ages + ages + Wait::DEAD, waits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_rise_with_age_and_size_and_fall_with_uses() {
        let wait = |age, uses, bytes| {
            let scale = Scale {
                now: Tick(age),
                by_size: true,
                current: Sizes { least: 2, most: 15 },
                typical: Size(2),
            };
            States::from([State::new(Tick(0), uses, Zone::Main, Size::of(bytes)); LANES])
                .waits(scale)
                .to_array()[0]
        };
        assert!(wait(9, 1, 100) > wait(8, 1, 100));
        assert!(wait(8, 1, 400) > wait(24, 1, 100));
        assert!(wait(8, 2, 100) < wait(8, 1, 100));
        assert_eq!(wait(8, 0, 1 << 20), wait(8, 0, 100), "size counts only once an entry has been used");
        assert!(wait(MAX_AGE as u8, 0, 100) > wait(100, 1, 1 << 20), "a pinned age is the worst");
        assert!(
            wait(8, 7, 40) < wait(8, 7, 100) && wait(9, 7, 40) > wait(100, 1, 1 << 20),
            "so is a left-over size"
        );
    }

    #[test]
    fn the_hand_pins_ages_and_clears_its_marks() {
        let state = |stamp, uses, zone| State::new(Tick(stamp), uses, zone, Size(3));
        let mut states = [State::default(); LANES];
        states[..4].copy_from_slice(&[
            state(0, 5, Zone::Window),
            state(100, 5, Zone::Watched),
            state(100, 5, Zone::Rescued),
            state(100, 0, Zone::Window),
        ]);
        let swept = States::from(states).swept(Tick(120));
        states[..3].copy_from_slice(&[
            state(8, 0, Zone::Window),
            state(100, 5, Zone::Main),
            state(100, 5, Zone::Main),
        ]);
        assert_eq!(swept.0, States::from(states).0);
    }
}
