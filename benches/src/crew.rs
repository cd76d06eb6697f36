//! Worker threads that outlive the measurements made on them.

use rayon::{ThreadPool, ThreadPoolBuilder};

/// A fixed set of threads.
///
/// Allocators and caches keep state for each thread. Spawning threads for each measurement would charge
/// them for rebuilding it, which a service does not pay.
#[derive(Debug)]
pub struct Crew(ThreadPool);

impl Crew {
    /// Starts `threads` workers.
    pub fn new(threads: usize) -> Self {
        Self(ThreadPoolBuilder::new().num_threads(threads).build().expect("the worker threads should start"))
    }

    /// The number of workers.
    pub fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    /// Calls `work` on each of the first `threads` workers with its number, and collects the results.
    pub fn run<T: Send>(&self, threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        assert!(threads <= self.threads(), "{threads} threads wanted from a crew of {}", self.threads());
        let results = self.0.broadcast(|worker| (worker.index() < threads).then(|| work(worker.index())));
        results.into_iter().flatten().collect()
    }
}

/// The number of cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The thread counts that throughput is measured at: one, and one for each core.
pub fn one_and_all_cores() -> Vec<usize> {
    let mut counts = vec![1, cores()];
    counts.dedup();
    counts
}
