//! Random use of a heap, against a list of what is allocated.
#![cfg(not(floodwall_loom))]

use std::collections::BTreeMap;
use std::sync::Arc;

use floodwall_allocator::{Budget, Geometry, Goal, Heap, Magazine};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Op {
    /// A size, and how many of it.
    Allocate(usize, usize),
    /// Frees all but one in this many.
    Thin(usize),
    /// Evacuates with every this-many-th allocation pinned.
    Evacuate(Goal, usize),
    Release,
}

struct Subject {
    heap: Heap,
    budget: Arc<Budget>,
    magazine: Magazine,
    /// Sizes by address.
    live: BTreeMap<usize, usize>,
}

impl Subject {
    fn enter(&mut self, address: usize, size: usize) {
        let below = self.live.range(..address + size).next_back();
        assert!(
            address.is_multiple_of(8) && below.is_none_or(|(start, len)| start + len <= address),
            "an overlap"
        );
        self.live.insert(address, size);
    }

    fn allocate(&mut self, size: usize) -> Option<()> {
        let address = match self.heap.geometry().class(size) {
            Some(class) => self.magazine.allocate(&self.heap, class).ok()?,
            None => self.heap.allocate_run(size, &mut 0).ok()?,
        };
        self.enter(address, size);
        Some(())
    }

    fn free(&mut self, address: usize) {
        let size = self.live.remove(&address).unwrap();
        match self.heap.geometry().class(size) {
            Some(class) => self.magazine.free(&self.heap, class, address),
            None => self.heap.free_run(address, size),
        }
    }

    fn evacuate(&mut self, goal: Goal, pins: &[usize]) -> bool {
        let Some(mut evacuation) = self.heap.begin_evacuation(goal, pins) else { return false };
        self.magazine.flush_closed(&self.heap);
        let mut chunks = Vec::new();
        while let Some(class) = self.heap.list_chunks(&mut evacuation, &mut chunks) {
            for chunk in chunks.drain(..) {
                assert!(pins.binary_search(&chunk).is_err(), "a pinned slab was chosen");
                let moved =
                    self.magazine.allocate_resident(&self.heap, class).expect("the chunks fit elsewhere");
                self.enter(moved, self.live[&chunk]);
                self.free(chunk);
            }
        }
        assert!(self.heap.is_evacuated(&evacuation));
        self.heap.end_evacuation(evacuation);
        true
    }

    fn check(&self) {
        let usage = self.heap.usage();
        let live: usize = self.live.values().map(|&size| self.heap.geometry().rounded(size)).sum();
        assert_eq!((usage.allocated, usage.total()), (live + self.magazine.bytes(), self.budget.used()));
        assert!(usage.total() - usage.records <= self.budget.limit());
    }
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        4 => (1..5000usize, 1..1000usize).prop_map(|(size, count)| Op::Allocate(size, count)),
        1 => (1..200_000usize, 1..20usize).prop_map(|(size, count)| Op::Allocate(size, count)),
        2 => (2..6usize).prop_map(Op::Thin),
        2 => (any::<bool>(), 100..5000usize).prop_map(|(slab, nth)| Op::Evacuate(if slab { Goal::Slab } else { Goal::Release }, nth)),
        1 => Just(Op::Release),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn allocations_never_overlap_and_every_byte_is_charged(huge: bool, ops in proptest::collection::vec(op(), 1..40)) {
        let budget = Arc::new(Budget::new(12 << 20));
        let heap = Heap::new(Geometry::new(if huge { 1 << 30 } else { 1 << 20 }, 8), Arc::clone(&budget), huge);
        let mut subject = Subject { heap, budget, magazine: Magazine::default(), live: BTreeMap::new() };
        subject.magazine.set_quota(20_000);
        for op in ops.into_iter().chain([Op::Thin(usize::MAX)]) {
            let addresses = subject.live.keys().copied();
            match op {
                Op::Allocate(size, count) => _ = (0..count).try_for_each(|_| subject.allocate(size)),
                Op::Thin(nth) => {
                    let doomed: Vec<_> = addresses.zip(1..).filter(|(_, n)| n % nth != 0).collect();
                    doomed.into_iter().for_each(|(address, _)| subject.free(address));
                }
                Op::Evacuate(goal, nth) => {
                    let pins: Vec<_> = addresses.skip(nth).step_by(nth).collect();
                    (0..50).take_while(|_| subject.evacuate(goal, &pins)).for_each(drop);
                }
                Op::Release => _ = subject.heap.release_slabs(usize::MAX) + subject.heap.release_runs(usize::MAX),
            }
            subject.check();
        }
        subject.magazine.flush(&subject.heap);
        subject.heap.release_slabs(usize::MAX);
        subject.heap.release_runs(usize::MAX);
        prop_assert_eq!(subject.budget.used(), 0);
    }
}
