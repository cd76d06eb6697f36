//! The two lock-free cells that flights are built from.

use std::ptr;
use std::sync::Arc;
use std::task::Waker;

use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicPtr, AtomicU64};
use crate::sync::mapped;

const ADDRESS: u64 = (1 << 48) - 1;
const BORROW: u64 = 1 << 48;

/// An `Option<Arc<T>>` that can be read and replaced by many threads.
///
/// A reader cannot just load the pointer and raise its count, since the last owner may free it in
/// between. So it first *borrows*, by raising a count in the pointer's own upper bits. Whoever
/// replaces the pointer turns each outstanding borrow into a reference, for its reader to drop.
/// Every value stored is newly allocated, so a reader that holds one never sees its address again.
///
/// Loom checks the release that publishes a value. The other orderings guard the counts of the standard
/// `Arc`, which it cannot see, and each acquire in `load` hides the lack of the other.
pub(crate) struct AtomicArc<T>(AtomicU64, std::marker::PhantomData<Arc<T>>);

impl<T> Default for AtomicArc<T> {
    fn default() -> Self {
        Self(AtomicU64::new(0), std::marker::PhantomData)
    }
}

impl<T> AtomicArc<T> {
    fn pointer(word: u64) -> *const T {
        ptr::with_exposed_provenance((word & ADDRESS) as usize)
    }

    #[inline]
    pub(crate) fn load(&self) -> Option<Arc<T>> {
        // Acquire pairs with the release in `replace`. Borrows last a few instructions, so there
        // are never 65,535 at once; if there were, the addition would fail and we would panic.
        let borrow = |word: u64| (word != 0).then(|| word.checked_add(BORROW).expect("too many borrows"));
        let pointer = Self::pointer(self.0.fetch_update(Acquire, Relaxed, borrow).ok()?);
        // SAFETY: the borrow keeps the value alive, and it came from `Arc::into_raw`.
        let value = unsafe {
            Arc::increment_strong_count(pointer);
            Arc::from_raw(pointer)
        };
        // Release: our increment precedes the drop by a `replace` that sees the borrow gone.
        // Acquire: the increment that `replace` made for our borrow precedes our decrement.
        let give_back = |word: u64| ptr::eq(Self::pointer(word), pointer).then(|| word - BORROW);
        if self.0.fetch_update(AcqRel, Acquire, give_back).is_err() {
            // SAFETY: `replace` made our borrow a reference, and `value` is another.
            unsafe { Arc::decrement_strong_count(pointer) };
        }
        Some(value)
    }

    /// Stores `new`, which nobody else has, if the cell still holds `seen`, and returns whether it did.
    #[inline]
    pub(crate) fn replace(&self, seen: Option<&Arc<T>>, new: Option<Arc<T>>) -> bool {
        assert!(new.as_ref().is_none_or(|new| Arc::strong_count(new) == 1));
        let new = new.inspect(mapped::reserve).map(Arc::into_raw);
        let bits = new.map_or(0, |new| super::lane::assert_addressable(new.expose_provenance()) as u64);
        let (old, mut word) = (seen.map_or(ptr::null(), Arc::as_ptr), self.0.load(Relaxed));
        while ptr::eq(Self::pointer(word), old) {
            let for_borrowers =
                seen.filter(|_| word >= BORROW).map(|seen| vec![Arc::clone(seen); (word / BORROW) as usize]);
            match self.0.compare_exchange(word, bits, AcqRel, Relaxed) {
                Ok(_) => {
                    for_borrowers.into_iter().flatten().for_each(std::mem::forget);
                    // SAFETY: this is the cell's own reference, and the caller has another.
                    seen.inspect(|_| unsafe { Arc::decrement_strong_count(old) });
                    return true;
                }
                Err(changed) => word = changed,
            }
        }
        // SAFETY: it came from `Arc::into_raw`, and was never stored.
        drop(new.map(|new| unsafe { Arc::from_raw(new) }));
        false
    }
}

impl<T> Drop for AtomicArc<T> {
    fn drop(&mut self) {
        let pointer = Self::pointer(self.0.load(Relaxed));
        if !pointer.is_null() {
            // SAFETY: this is the cell's own reference, and nobody can be borrowing.
            drop(unsafe { Arc::from_raw(pointer) });
        }
    }
}

/// A one-time event, and the threads and tasks that wait for it: a stack that is only pushed to,
/// until it is taken whole.
#[derive(Default)]
pub(crate) struct Event(AtomicPtr<Waiter>);

struct Waiter {
    waker: Waker,
    next: *mut Waiter,
}

/// The head of the stack once the event has happened.
const HAPPENED: *mut Waiter = ptr::dangling_mut();

impl Event {
    /// Whether it has happened. If so, everything before `signal` is visible.
    #[inline]
    pub(crate) fn has_happened(&self) -> bool {
        // Pairs with the swap in `signal`. Loom cannot miss it: its waiters ask only once they are woken.
        self.0.load(Acquire) == HAPPENED
    }

    /// Has `waker` woken when it happens. Returns `false` if it has, as `has_happened` would.
    pub(crate) fn listen(&self, waker: Waker) -> bool {
        let waiter = Box::into_raw(Box::new(Waiter { waker, next: ptr::null_mut() }));
        mapped::write(waiter.addr());
        let push = |head| {
            // SAFETY: no other thread can reach the waiter until the exchange succeeds.
            unsafe { (*waiter).next = head };
            (head != HAPPENED).then_some(waiter)
        };
        // Both orderings pair with the swap in `signal`.
        let pushed = self.0.fetch_update(Release, Acquire, push).is_ok();
        if !pushed {
            mapped::forget(waiter.addr());
            // SAFETY: it came from `Box::into_raw`, and was never shared.
            drop(unsafe { Box::from_raw(waiter) });
        }
        pushed
    }

    pub(crate) fn signal(&self) {
        let mut next = self.0.swap(HAPPENED, AcqRel);
        while !next.is_null() && next != HAPPENED {
            mapped::read(next.addr());
            mapped::forget(next.addr());
            // SAFETY: the swap gave us the whole stack, whose waiters came from `Box::into_raw`.
            let waiter = unsafe { Box::from_raw(next) };
            next = waiter.next;
            waiter.waker.wake();
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if !self.has_happened() {
            self.signal();
        }
    }
}
