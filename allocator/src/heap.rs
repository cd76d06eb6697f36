//! Slabs and runs behind one interface.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use crossbeam_utils::CachePadded;

use crate::poison::Poison;
use crate::runs::Runs;
use crate::slabs::Slabs;
use crate::sync::Mutex;
use crate::{Budget, Class, Evacuation, Geometry, Goal, Shortage};

/// Why memory could not be had.
#[derive(Debug)]
pub enum AllocError {
    /// The budget is spent. Releasing, compacting or freeing may help.
    OverBudget,
    /// The operating system refused more address space.
    Map(io::Error),
}

impl fmt::Display for AllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OverBudget => f.write_str("the budget is spent"),
            Self::Map(error) => write!(f, "cannot map memory: {error}"),
        }
    }
}

impl std::error::Error for AllocError {}

/// What a heap has charged to its budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Chunks and runs that are handed out, including chunks in magazines.
    pub allocated: usize,
    /// The rest of the slabs that classes use.
    pub holes: usize,
    /// Free slabs that are still resident.
    pub warm_slabs: usize,
    /// Free runs that are still resident.
    pub warm_runs: usize,
    /// The heap's records of its slabs.
    pub records: usize,
}

impl Usage {
    /// The sum of the parts.
    pub fn total(&self) -> usize {
        self.allocated + self.holes + self.warm_slabs + self.warm_runs + self.records
    }
}

/// Mapped memory under a [`Budget`], which several heaps may share.
///
/// Its two locks are never held together, and nothing is called back under either.
#[derive(Debug)]
pub struct Heap {
    geometry: Geometry,
    budget: Arc<Budget>,
    /// The start and length of the addresses under evacuation. A magazine that reads old values
    /// only keeps a chunk that its next flush returns.
    closed: [AtomicUsize; 2],
    slabs: CachePadded<Mutex<Slabs>>,
    runs: Mutex<Runs>,
    keeps_scraps: bool,
    pub(crate) poison: Poison,
}

impl Heap {
    /// A heap with nothing mapped yet. With `huge_pages`, slabs of the largest size come and go a huge page at a time.
    /// Other slabs, and runs, get huge pages while memory is plentiful, and releasing part of one splits it.
    pub fn new(geometry: Geometry, budget: Arc<Budget>, huge_pages: bool) -> Self {
        let slabs = Mutex::new(Slabs::new(&geometry, huge_pages)).into();
        Self {
            geometry,
            budget,
            closed: Default::default(),
            slabs,
            runs: Mutex::default(),
            keeps_scraps: false,
            poison: Poison(true),
        }
    }

    /// Leaves warm runs of up to an eighth of those in use out of the [surplus](Self::surplus), so that the huge pages
    /// around them stay whole. That pays where runs are read at random.
    #[must_use]
    pub fn keeping_scraps(self) -> Self {
        Self { keeps_scraps: true, ..self }
    }

    /// Says that this heap's memory is read after it is freed, so that AddressSanitizer allows that.
    #[must_use]
    pub fn readable_when_free(self) -> Self {
        Self { poison: Poison(false), ..self }
    }

    /// How this heap divides its memory.
    #[inline]
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Maps address space for `bytes` of slabs and as many of runs now, so that a refusal comes
    /// early. A heap maps more by itself when it has to.
    pub fn reserve(&self, bytes: usize) -> io::Result<()> {
        self.slabs.lock().supply.reserve(bytes)?;
        self.runs.lock().reserve(bytes, self.geometry.pages(1))
    }

    /// From now on, releases slabs one at a time, like a heap without `huge_pages`.
    pub fn forgo_huge_pages(&self) {
        self.slabs.lock().supply.forgo_huge_pages();
    }

    /// The bytes that must be available before slab memory can grow.
    pub fn slab_growth(&self) -> usize {
        self.slabs.lock().supply.group_bytes()
    }

    /// What this heap has charged.
    pub fn usage(&self) -> Usage {
        let (run_bytes, warm_runs) = {
            let runs = self.runs.lock();
            (runs.used_bytes, runs.warm.bytes())
        };
        let slabs = self.slabs.lock();
        let closed_free = slabs.closed.clone().filter(|&id| slabs.slab(id).is_none()).count();
        Usage {
            allocated: slabs.used_bytes + run_bytes,
            holes: slabs.supply.bytes(slabs.count + closed_free) - slabs.used_bytes,
            warm_slabs: slabs.supply.bytes(slabs.supply.warm().len()),
            warm_runs,
            records: slabs.record_bytes,
        }
    }

    /// Allocates whole pages for `size` bytes. What `saved` holds was charged to the budget
    /// earlier, and is spent first.
    pub fn allocate_run(&self, size: usize, saved: &mut usize) -> Result<usize, AllocError> {
        let len = self.geometry.pages(size);
        let mut runs = self.runs.lock();
        let start = match runs.take_warm(len, &self.budget) {
            Some(start) => start,
            None => {
                let unpaid = len.saturating_sub(*saved);
                while !self.budget.try_charge(unpaid) {
                    let missing = unpaid.saturating_sub(self.budget.available());
                    if missing > runs.warm.bytes() {
                        return Err(AllocError::OverBudget);
                    }
                    drop(runs);
                    self.release_runs(missing);
                    runs = self.runs.lock();
                }
                *saved += unpaid;
                let start = runs.take_cold(len, self.geometry.pages(1)).map_err(AllocError::Map)?;
                *saved -= len;
                start
            }
        };
        runs.used_bytes += len;
        self.poison.allow(start, len);
        if self.budget.available() + runs.warm.bytes() < self.budget.low_water() {
            self.budget.report(Shortage::Bytes);
        }
        Ok(start)
    }

    /// Takes back the run that was allocated for `size` bytes.
    pub fn free_run(&self, start: usize, size: usize) {
        let len = self.geometry.pages(size);
        self.poison.forbid(start, len);
        let mut runs = self.runs.lock();
        runs.warm.insert(start..start + len);
        runs.used_bytes -= len;
    }

    /// The warm slabs and the warm runs whose release would split no huge page, as far as is known.
    fn unpadded(&self) -> (usize, usize) {
        let runs = self.runs.lock();
        let warm_runs =
            runs.warm.bytes() - runs.padding(if self.keeps_scraps { runs.used_bytes / 8 } else { 0 });
        drop(runs);
        let supply = &self.slabs.lock().supply;
        (supply.bytes(supply.warm().len()) - supply.padding(), warm_runs)
    }

    /// The holes and warm memory that are worth giving back while memory is not short.
    pub fn surplus(&self) -> usize {
        let (slabs, runs) = self.unpadded();
        self.usage().holes + slabs + runs
    }

    /// Releases about `bytes` of the warm part of that, and returns how many went.
    pub fn trim(&self, bytes: usize) -> usize {
        let (slabs, runs) = self.unpadded();
        let released = self.release_slabs(bytes.min(slabs));
        released + self.release_runs(bytes.saturating_sub(released).min(runs))
    }

    /// Gives warm runs to the operating system until `bytes` have gone, and returns how many did.
    pub fn release_runs(&self, bytes: usize) -> usize {
        let mut released = 0;
        while released < bytes {
            let mut runs = self.runs.lock();
            let most = self.geometry.pages((bytes - released).min(runs.warm.bytes()));
            let Some(range) = runs.warm.take_scrap(most) else { break };
            let region = runs.region(range.start);
            drop(runs); // The system call takes time in proportion to the range.
            region.release(range.clone());
            released += range.len();
            self.budget.refund(range.len());
            self.runs.lock().cold.insert(range);
        }
        released
    }

    /// Gives warm slabs to the operating system until `bytes` have gone, and returns how many did.
    pub fn release_slabs(&self, bytes: usize) -> usize {
        let mut released = 0;
        while released < bytes {
            let Some(group) = self.slabs.lock().supply.release(&self.budget) else { break };
            released += group;
        }
        released
    }

    /// Starts to empty the slabs that reach `goal` with the least copying, and hold none of the
    /// sorted addresses in `pins`. Returns `None` if no slab's chunks would fit elsewhere.
    ///
    /// Magazines may still hold chunks of these slabs: flush each before listing the rest. A chunk
    /// that is listed may be read until the evacuation ends, even if it is freed meanwhile.
    ///
    /// # Panics
    ///
    /// If the last evacuation has not been ended.
    pub fn begin_evacuation(&self, goal: Goal, pins: &[usize]) -> Option<Evacuation> {
        let mut slabs = self.slabs.lock();
        let addresses = slabs.close(goal, pins)?;
        self.closed[0].store(addresses.start, Relaxed);
        self.closed[1].store(addresses.len(), Relaxed);
        Some(Evacuation { unlisted: slabs.closed.clone() })
    }

    /// Adds the allocated chunks of the evacuation's next slab to `out`, and returns their class.
    pub fn list_chunks(&self, evacuation: &mut Evacuation, out: &mut Vec<usize>) -> Option<Class> {
        let slabs = self.slabs.lock();
        let (id, slab) = evacuation.unlisted.find_map(|id| Some((id, slabs.slab(id)?)))?;
        let base = slabs.supply.address(id);
        out.extend(slab.offsets(false).map(|offset| base + offset));
        Some(slab.class)
    }

    /// Whether every chunk of the slabs under evacuation has come back.
    pub fn is_evacuated(&self, _: &Evacuation) -> bool {
        self.slabs.lock().closed_are_empty()
    }

    /// Frees the slabs that were emptied, and returns the others to their classes.
    pub fn end_evacuation(&self, _: Evacuation) {
        let mut slabs = self.slabs.lock();
        self.closed[1].store(0, Relaxed);
        if self.poison.is_on() {
            slabs.closed_holes().for_each(|(chunk, class)| self.poison.forbid(chunk, class.size()));
        }
        slabs.reopen_closed(&self.budget);
    }

    /// The slab memory that cannot be released while the sorted addresses in `pins` are in use.
    pub fn pinned_bytes(&self, pins: &[usize]) -> usize {
        self.slabs.lock().pinned_bytes(pins)
    }

    #[inline]
    pub(crate) fn is_closed(&self, address: usize) -> bool {
        address.wrapping_sub(self.closed[0].load(Relaxed)) < self.closed[1].load(Relaxed)
    }

    /// Adds from one to `wanted` chunks to the empty `out`. Unless `grow`, charges no new slab.
    pub(crate) fn take(
        &self,
        class: Class,
        wanted: usize,
        grow: bool,
        out: &mut Vec<usize>,
    ) -> Result<(), AllocError> {
        let mut slabs = self.slabs.lock();
        if slabs.shelves[class.index()].holes == 0 {
            slabs.add(class, grow, &self.budget)?;
        }
        slabs.take(class, wanted, out);
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn put(&self, chunks: impl IntoIterator<Item = usize>) {
        let mut slabs = self.slabs.lock();
        chunks.into_iter().for_each(|chunk| slabs.put(chunk, &self.budget));
    }
}
