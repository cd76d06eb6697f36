//! Hazard pointers: how readers keep items from being freed.
//!
//! A reader stores an item's address in a *record*, fences, and checks that the item is still
//! linked. A reclaimer unlinks, fences, and reads every record. One of the two fences comes first,
//! so either the reader sees that the item is gone, or the reclaimer sees the record.
//!
//! Unlike an epoch, a hazard holds back one item, however long its thread is descheduled.
//!
//! Each thread has a *seat*, with a number and some records. Only the seat's thread makes a record
//! non-zero, so that takes no read-modify-write; any thread may clear it. Seats outlive their
//! threads and are reused, and one set of them serves every cache in the process.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::PoisonError;

use crossbeam_utils::CachePadded;

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicPtr, AtomicUsize, fence};
use crate::sync::{global, local};

const RECORDS_PER_LINE: usize = if cfg!(floodwall_loom) { 2 } else { 8 };

/// The address of a protected item, or zero.
type Record = AtomicUsize;

/// Some of one seat's records. Blocks are never freed.
struct Block {
    lines: Box<[CachePadded<[Record; RECORDS_PER_LINE]>]>,
    next: *const Block,
}

global! {
    static BLOCKS: AtomicPtr<Block> = AtomicPtr::new(ptr::null_mut());
}
global! {
    /// The number of seats ever made, and those that no thread has.
    static SEATS: std::sync::Mutex<(usize, Vec<Seat>)> = std::sync::Mutex::new((0, Vec::new()));
}
local! {
    /// The record to try first. This and `NUMBER` have no destructor, which makes them cheap.
    static RECORD: Cell<Option<&'static Record>> = Cell::new(None);
}
local! {
    static NUMBER: Cell<usize> = Cell::new(UNSEATED);
}
local! {
    static TENURE: Tenure = Tenure(RefCell::new(None));
}

const UNSEATED: usize = usize::MAX;

/// Keeps one address from being reclaimed, provided that it was still linked after this was made.
#[derive(Debug)]
pub(crate) struct Hazard(&'static Record);

impl Hazard {
    /// Publishes `address`, and fences.
    #[inline(always)]
    pub(crate) fn new(address: usize) -> Self {
        // Acquire pairs with the release in `drop`, which may have run on another thread.
        let hazard = match RECORD.with(Cell::get).filter(|record| record.load(Acquire) == 0) {
            Some(record) => Self::publish(record, address),
            None => Self::publish_in_another(address),
        };
        fence(SeqCst); // Pairs with the fence in `scan`.
        hazard
    }

    #[inline(always)]
    fn publish(record: &'static Record, address: usize) -> Self {
        // A scan that sees this address frees the record's last one, so it must see those reads end.
        record.store(address, Release);
        Self(record)
    }

    #[cold]
    fn publish_in_another(address: usize) -> Self {
        let seated = with_seat(|seat| {
            let record = seat.vacant_record();
            RECORD.with(|first| first.set(Some(record)));
            Self::publish(record, address)
        });
        seated.unwrap_or_else(|| {
            let mut seat = Seat::take();
            let hazard = Self::publish(seat.vacant_record(), address);
            seat.leave();
            hazard
        })
    }
}

impl Drop for Hazard {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release); // Pairs with the acquire in `scan`: our reads precede any reuse.
    }
}

/// Visits every protected address, and returns the number of records. An item that was unlinked
/// before this call and is not visited has no reader, and can get none.
#[inline]
pub(crate) fn scan(mut visit: impl FnMut(usize)) -> usize {
    fence(SeqCst); // Pairs with the fence in `Hazard::new`.
    let (mut next, mut records) = (BLOCKS.load(Acquire).cast_const(), 0);
    // SAFETY: blocks are never freed or changed, and the acquire pairs with the release in `grow`.
    while let Some(block) = unsafe { next.as_ref() } {
        for record in block.lines.iter().flat_map(|line| line.iter()) {
            match record.load(Acquire) {
                0 => {}
                address => visit(address),
            }
        }
        records += block.lines.len() * RECORDS_PER_LINE;
        next = block.next;
    }
    records
}

/// A small number that no other live thread has, or `usize::MAX` while this thread is ending.
#[inline(always)]
pub(crate) fn thread_number() -> usize {
    #[cold]
    fn sit() -> usize {
        with_seat(|seat| seat.number).unwrap_or(UNSEATED)
    }
    match known_thread_number() {
        UNSEATED => sit(),
        number => number,
    }
}

/// This thread's number if it has one yet, and otherwise `usize::MAX`.
#[inline(always)]
pub(crate) fn known_thread_number() -> usize {
    NUMBER.with(Cell::get)
}

/// Calls `f` with this thread's seat, unless the thread is ending and has given it up.
fn with_seat<T>(f: impl FnOnce(&mut Seat) -> T) -> Option<T> {
    let call = |tenure: &Tenure| {
        let mut seat = tenure.0.borrow_mut();
        let seat = seat.get_or_insert_with(Seat::take);
        NUMBER.with(|number| number.set(seat.number));
        f(seat)
    };
    TENURE.try_with(call).ok()
}

struct Seat {
    number: usize,
    records: Vec<&'static Record>,
    /// Where the search for a vacant record goes on.
    cursor: usize,
}

impl Seat {
    /// The lowest free seat.
    fn take() -> Self {
        let (made, free) = &mut *SEATS.lock().unwrap_or_else(PoisonError::into_inner);
        free.pop().unwrap_or_else(|| {
            *made += 1;
            Self { number: *made - 1, records: Vec::new(), cursor: 0 }
        })
    }

    fn leave(self) {
        let (_, free) = &mut *SEATS.lock().unwrap_or_else(PoisonError::into_inner);
        free.insert(free.partition_point(|seat| seat.number > self.number), self);
    }

    /// Takes constant time on average: a lap that ends with few vacant records doubles their number.
    fn vacant_record(&mut self) -> &'static Record {
        loop {
            while let Some(&record) = self.records.get(self.cursor) {
                self.cursor += 1;
                if record.load(Acquire) == 0 {
                    return record;
                }
            }
            let crowded = self.records.iter().filter(|record| record.load(Relaxed) == 0).count() * 4
                <= self.records.len();
            if crowded { self.grow() } else { self.cursor = 0 }
        }
    }

    fn grow(&mut self) {
        let lines =
            (0..(self.records.len() / RECORDS_PER_LINE).max(1)).map(|_| CachePadded::default()).collect();
        let block = Box::into_raw(Box::new(Block { lines, next: ptr::null() }));
        let link = |head: *mut Block| {
            // SAFETY: no other thread can reach the block until the exchange succeeds.
            unsafe { (*block).next = head };
            Some(block)
        };
        let _ = BLOCKS.fetch_update(Release, Relaxed, link); // Pairs with the acquire in `scan`.
        // SAFETY: the block is never freed, and is not changed again.
        self.records.extend(unsafe { &*block }.lines.iter().flat_map(|line| line.iter()));
    }
}

/// Frees its thread's seat when the thread ends.
struct Tenure(RefCell<Option<Seat>>);

#[cfg(not(floodwall_loom))] // Its statics may be gone before its threads' locals are.
impl Drop for Tenure {
    fn drop(&mut self) {
        RECORD.set(None);
        NUMBER.set(UNSEATED);
        if let Some(seat) = self.0.take() {
            seat.leave();
        }
    }
}
