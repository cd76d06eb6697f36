//! The loads that a trial puts on its cache.

use crate::trial::{Report, Trial};
use anyhow::Result;
use floodwall_benches::contender::{Contender, Job, Limit, Sizing};
use floodwall_benches::data::{Folder, Sizes};
use floodwall_benches::entry::{KEY_LEN, key, value};
use floodwall_benches::{MIB, crew::Crew, resident::Baseline, workload::zipf};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ops::Range, time::Instant};

/// The mean value size in each phase of a shifting load.
const PHASES: [usize; 4] = [70, 4000, 400, 40_000];

/// The steps of a phase that keeps keys in use. Each step reads all such keys once.
const STEPS: u64 = 16;

/// A load, and the figures that it reports.
#[derive(Clone, Serialize, Deserialize)]
pub enum Load {
    /// New keys through the four phases, twice the budget in each but at least 64 MiB. No figures.
    Flood,
    /// Twice the budget in each phase, while a sixteenth of a budget's worth from each stays in use.
    /// For each phase: the fill, then the share of earlier phases' keys in use that are still there.
    Phases,
    /// The four phases, with a small insert after each large one.
    /// For inserts under 1 KiB: the median, the 99.9th percentile and the slowest, in microseconds.
    Latency,
    /// New keys with a histogram's sizes, six times the budget. The fill, then the share copied.
    Fill(Folder, String),
    /// Zipf requests with a histogram's sizes, for keys worth ten times the budget, inserted on a miss.
    /// The miss ratio, the byte miss ratio, then the share copied.
    Zipf(Folder, String),
}

impl Load {
    /// The distributions of value sizes that the load goes through.
    pub fn mixes(&self) -> Result<Vec<Sizes>> {
        Ok(match self {
            Self::Flood | Self::Phases | Self::Latency => PHASES.map(Sizes::around).into(),
            Self::Fill(folder, name) | Self::Zipf(folder, name) => vec![folder.sizes(name)?],
        })
    }
}

/// A trial that lacks only its cache.
pub struct Prepared<'a> {
    trial: &'a Trial,
    mixes: &'a [Sizes],
    crew: &'a Crew,
    baseline: &'a Baseline,
    refused: AtomicU64,
}

impl Job for Prepared<'_> {
    type Output = Result<Report>;

    fn run(self, cache: impl Contender) -> Result<Report> {
        let figures = match self.trial.load {
            Load::Flood => self.flood(&cache),
            Load::Phases => self.phases(&cache)?,
            Load::Latency => self.latency(&cache)?,
            Load::Fill(..) => self.fill(&cache)?,
            Load::Zipf(..) => self.zipf(&cache),
        };
        let peak = self.baseline.peak_growth()? as f64 / self.trial.budget as f64;
        Ok(Report { peak, refused: self.refused.into_inner(), figures })
    }
}

impl<'a> Prepared<'a> {
    pub fn new(trial: &'a Trial, mixes: &'a [Sizes], crew: &'a Crew, baseline: &'a Baseline) -> Self {
        Self { trial, mixes, crew, baseline, refused: AtomicU64::new(0) }
    }

    pub fn sizing(&self) -> Sizing {
        Sizing {
            limit: Limit::Bytes(self.trial.capacity),
            mean_entry: KEY_LEN + self.mixes.iter().map(|mix| mix.mean).min().unwrap_or(0),
            largest_entry: KEY_LEN + self.mixes.iter().map(|mix| mix.largest).max().unwrap_or(0),
        }
    }

    fn flood(&self, cache: &impl Contender) -> Vec<f64> {
        for phase in 0..self.mixes.len() {
            self.write(cache, self.ids(phase, (2 * self.trial.budget).max(64 * MIB)));
        }
        Vec::new()
    }

    fn phases(&self, cache: &impl Contender) -> Result<Vec<f64>> {
        let written = |phase| self.ids(phase, 2 * self.trial.budget);
        let in_use = |phase| self.ids(phase, self.trial.budget).step_by(16);
        let mut figures = Vec::new();
        for phase in 0..self.mixes.len() {
            let Range { start, end } = written(phase);
            let boundary = |step| start + (end - start) * step / STEPS;
            let mut survivors = 0;
            for step in 0..STEPS {
                self.write(cache, boundary(step)..boundary(step + 1));
                // A key in use is reloaded during its own phase. After that, once lost it stays lost.
                for id in in_use(phase).take_while(|&id| id < boundary(step + 1)) {
                    self.read_through(cache, id);
                }
                survivors = (0..phase).flat_map(in_use).filter_map(|id| cache.read(&key(id))).count();
            }
            let payload = cache.payload().unwrap_or_else(|| payload(cache, (0..=phase).flat_map(written)));
            let wanted = (0..phase).flat_map(in_use).count();
            figures.extend([self.share_of_memory(payload)?, survivors as f64 / wanted.max(1) as f64]);
        }
        Ok(figures)
    }

    fn latency(&self, cache: &impl Contender) -> Result<Vec<f64>> {
        let mut nanos = Histogram::<u64>::new_with_max(60_000_000_000, 3)?;
        let mut small_ids = self.ids(0, 2 * self.trial.budget).end..;
        for phase in 0..self.mixes.len() {
            for mut id in self.ids(phase, 2 * self.trial.budget) {
                if self.size(id) >= 1024 {
                    self.insert(cache, id);
                    id = small_ids.next().expect("the range has no end");
                }
                let (key, value) = (key(id), value(self.size(id)));
                let start = Instant::now();
                let stored = cache.insert(&key, value);
                nanos.saturating_record(start.elapsed().as_nanos() as u64);
                self.count(stored);
            }
        }
        Ok([0.5, 0.999, 1.0].map(|quantile| nanos.value_at_quantile(quantile) as f64 / 1e3).into())
    }

    fn fill(&self, cache: &impl Contender) -> Result<Vec<f64>> {
        let end = self.ids(0, 6 * self.trial.budget).end;
        self.write(cache, 0..end / 2);
        let copied = share_copied(cache, || {
            self.write(cache, end / 2..end);
            (end / 2..end).map(|id| KEY_LEN + self.size(id)).sum()
        });
        Ok(vec![self.share_of_memory(payload(cache, 0..end))?, copied])
    }

    fn zipf(&self, cache: &impl Contender) -> Vec<f64> {
        let keys = self.ids(0, 10 * self.trial.budget).end;
        let count = (2 * keys as usize).max(500_000);
        let mut requests = zipf(keys);
        for id in requests.by_ref().take(count) {
            self.read_through(cache, id);
        }
        let (mut misses, mut missed_bytes, mut bytes) = (0, 0, 0);
        let copied = share_copied(cache, || {
            for id in requests.take(count) {
                let (missed, len) = (usize::from(!self.read_through(cache, id)), KEY_LEN + self.size(id));
                misses += missed;
                missed_bytes += missed * len;
                bytes += len;
            }
            missed_bytes
        });
        vec![misses as f64 / count as f64, missed_bytes as f64 / bytes as f64, copied]
    }

    /// The first ids of a phase, whose keys and values come to about `bytes`. An id's top bits are its phase.
    fn ids(&self, phase: usize, bytes: usize) -> Range<u64> {
        let start = (phase as u64) << 48;
        start..start + (bytes / (KEY_LEN + self.mixes[phase].mean)) as u64
    }

    fn size(&self, id: u64) -> usize {
        self.mixes[(id >> 48) as usize].of(id)
    }

    fn count(&self, stored: bool) {
        if !stored {
            self.refused.fetch_add(1, Relaxed);
        }
    }

    fn insert(&self, cache: &impl Contender, id: u64) {
        self.count(cache.insert(&key(id), value(self.size(id))));
    }

    /// Returns whether the read hit.
    fn read_through(&self, cache: &impl Contender, id: u64) -> bool {
        if cache.read(&key(id)).is_some() {
            return true;
        }
        self.insert(cache, id);
        false
    }

    /// Inserts `ids` from all the writers at once.
    fn write(&self, cache: &impl Contender, ids: Range<u64>) {
        let writers = self.crew.threads();
        self.crew.run(writers, |writer| {
            ids.clone().skip(writer).step_by(writers).for_each(|id| self.insert(cache, id));
        });
    }

    /// `payload` as a share of the budget, or of resident memory where the cache has outgrown the budget.
    fn share_of_memory(&self, payload: usize) -> Result<f64> {
        Ok(payload as f64 / self.baseline.growth()?.max(self.trial.budget) as f64)
    }
}

/// The bytes of those keys and values among `ids` that can be read back.
fn payload(cache: &impl Contender, ids: impl Iterator<Item = u64>) -> usize {
    ids.filter_map(|id| cache.peek(&key(id))).map(|len| KEY_LEN + len).sum()
}

/// The bytes that compaction copies during `work`, over the bytes that `work` says it inserted.
fn share_copied(cache: &impl Contender, work: impl FnOnce() -> usize) -> f64 {
    let compacted = || cache.compacted().unwrap_or(0);
    let before = compacted();
    let inserted = work();
    (compacted() - before) as f64 / inserted.max(1) as f64
}
