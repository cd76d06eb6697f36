//! The time that deadlines are measured in.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use floodwall_policies::expiry::NEVER;

/// The coarse clock is trusted only this many milliseconds or more before a deadline.
const MARGIN: u64 = 2000;

/// A clock that moves only when it is told to, for tests of code that uses a cache. It dates
/// snapshots as if it had started in 1970.
///
/// ```
/// use floodwall::{Cache, ManualClock};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let tokens = Cache::builder(1 << 20).clock(clock.clone()).build()?.tenant("tokens")?;
/// tokens.insert_with_ttl("alice", "secret", Duration::from_secs(60))?;
/// clock.advance(Duration::from_secs(60));
/// assert!(tokens.get("alice").is_none());
/// # Ok::<(), floodwall::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that stands still. Its clones share its time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        let micros = u64::try_from(by.as_micros()).unwrap_or(u64::MAX);
        let _ =
            self.0.fetch_update(Relaxed, Relaxed, |now| Some(now.saturating_add(micros).min(NEVER * 500)));
    }

    /// How far it has been moved.
    pub fn elapsed(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }
}

/// A reading of the coarse clock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Glimpse(u64);

impl Glimpse {
    /// No reading, which is before no time.
    pub(crate) const NONE: Self = Self(u64::MAX - MARGIN);

    #[inline(always)]
    pub(crate) fn is_well_before(self, deadline: u64) -> bool {
        self.0 + MARGIN < deadline
    }
}

/// A cache's clock. It counts time spent suspended, and ignores changes to the date.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(pub(crate) Option<ManualClock>);

impl Clock {
    #[inline]
    pub(crate) fn precise(&self) -> Duration {
        self.0.as_ref().map_or_else(system::precise, ManualClock::elapsed)
    }

    /// In milliseconds.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        millis(self.precise())
    }

    /// The time since 1970.
    pub(crate) fn date(&self) -> Duration {
        self.0
            .as_ref()
            .map_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), ManualClock::elapsed)
    }

    /// The time, which may lag by some milliseconds.
    #[inline(always)]
    pub(crate) fn coarse(&self) -> u64 {
        if self.is_manual() { self.now() } else { system::coarse() }
    }

    #[inline(never)]
    pub(crate) fn glimpse(&self) -> Glimpse {
        Glimpse(self.coarse())
    }

    /// The time, as precisely as it takes to compare it with `deadline`. The caller may have had a `glimpse` already.
    #[inline(always)]
    pub(crate) fn now_against(&self, deadline: u64, glimpse: Glimpse) -> u64 {
        let glimpse = if glimpse == Glimpse::NONE { self.glimpse() } else { glimpse };
        if glimpse.is_well_before(deadline) { glimpse.0 } else { self.now() }
    }

    #[inline(always)]
    pub(crate) fn is_manual(&self) -> bool {
        self.0.is_some()
    }
}

/// Whole milliseconds, up to `NEVER`.
#[inline]
pub(crate) fn millis(duration: Duration) -> u64 {
    (duration.as_secs().min(NEVER) * 1000 + u64::from(duration.subsec_millis())).min(NEVER)
}

#[cfg(target_os = "linux")]
mod system {
    use std::cell::Cell;
    use std::sync::atomic::AtomicI64;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::time::Duration;

    use rustix::time::{ClockId, Timespec, clock_gettime};

    /// The coarse monotonic clock is cheap, but stops during a suspend. The coarse date does not,
    /// so the distance between the two shows when one has happened, or the date has been set.
    #[derive(Default)]
    struct Offsets {
        date: AtomicI64,
        suspended: AtomicI64,
    }

    /// How far the two may drift, in milliseconds, before that counts as a jump.
    const JUMP: u64 = 100;

    impl Offsets {
        fn correct(&self, monotonic: i64, date: i64, precise: impl FnOnce() -> i64) -> i64 {
            // The acquire pairs with the release below.
            if (date - monotonic).abs_diff(self.date.load(Acquire)) < JUMP {
                return monotonic + self.suspended.load(Relaxed);
            }
            let now = precise();
            self.suspended.store(now - monotonic, Relaxed);
            self.date.store(date - monotonic, Release);
            now
        }
    }

    fn millis(time: Timespec) -> i64 {
        time.tv_sec * 1000 + i64::from(time.tv_nsec as u32 / 1_000_000)
    }

    pub(super) fn precise() -> Duration {
        let time = clock_gettime(ClockId::Boottime);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// While the coarse date reads the same to the nanosecond, no tick has passed, so the other
    /// clock need not be read.
    #[inline(always)]
    pub(super) fn coarse() -> u64 {
        let (date, (seen, now)) = (clock_gettime(ClockId::RealtimeCoarse), LAST.get());
        if date == seen { now } else { tick(date) }
    }

    thread_local! {
        /// The coarse date that this thread last saw, and the time then.
        static LAST: Cell<(Timespec, u64)> = const { Cell::new((Timespec { tv_sec: 0, tv_nsec: -1 }, 0)) };
    }

    #[cold]
    fn tick(date: Timespec) -> u64 {
        static OFFSETS: Offsets = Offsets { date: AtomicI64::new(i64::MIN), suspended: AtomicI64::new(0) };
        let read = |clock| millis(clock_gettime(clock));
        // Measured afresh, so that a pause between our reads cannot put the clock ahead for good.
        let monotonic = read(ClockId::MonotonicCoarse);
        let precise = || monotonic + read(ClockId::Boottime) - read(ClockId::Monotonic);
        let now = OFFSETS.correct(monotonic, millis(date), precise).max(0) as u64;
        LAST.set((date, now));
        now
    }

    #[test]
    fn a_suspend_counts_and_a_step_of_the_date_does_not() {
        const HOUR: i64 = 3_600_000;
        let (offsets, unasked) = (Offsets::default(), || unreachable!("the coarse clock will do"));
        assert_eq!(offsets.correct(1000, 9 * HOUR, || 1000), 1000);
        assert_eq!(offsets.correct(1500, 9 * HOUR + 504, unasked), 1500);
        assert_eq!(offsets.correct(2000, 10 * HOUR + 1000, || HOUR + 2000), HOUR + 2000);
        assert_eq!(offsets.correct(3000, 2 * HOUR, || HOUR + 3000), HOUR + 3000);
        assert_eq!(offsets.correct(4000, 2 * HOUR + 1000, unasked), HOUR + 4000);
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::time::Duration;

    /// Unlike the clock behind `Instant`, this one runs on during sleep on Apple's systems.
    #[cfg(unix)]
    pub(super) fn precise() -> Duration {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    #[cfg(not(unix))]
    pub(super) fn precise() -> Duration {
        static ORIGIN: std::sync::LazyLock<std::time::Instant> =
            std::sync::LazyLock::new(std::time::Instant::now);
        ORIGIN.elapsed()
    }

    pub(super) fn coarse() -> u64 {
        super::millis(precise())
    }
}
