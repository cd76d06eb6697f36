//! Which loaders the running code is inside of. A task may change threads, so a loader's scope is
//! entered anew for each poll.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Flight;
use super::state::Serial;
use crate::store::Store;
use crate::sync::local;

/// One call of a loader: its tenant, and the `batch` of its flights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scope(Serial, u64);

local! {
    static SCOPES: RefCell<Vec<Scope>> = RefCell::new(Vec::new());
}

/// A number for the flights of one bulk load.
pub(super) fn new_batch() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
    NEXT.fetch_add(1, Relaxed)
}

impl Scope {
    /// A flight that is in no batch is known by its address.
    #[inline]
    pub(super) fn of(flight: &Flight) -> Self {
        Self(
            flight.store,
            if flight.batch == 0 { std::ptr::from_ref(flight).addr() as u64 } else { flight.batch },
        )
    }

    pub(super) fn is_entered(self) -> bool {
        SCOPES.try_with(|scopes| scopes.borrow().contains(&self)).unwrap_or(false)
    }

    /// Whether the running code is inside any loader of `store`.
    pub(super) fn any_of(store: &Store) -> bool {
        let store = Serial::of(store);
        SCOPES.try_with(|scopes| scopes.borrow().iter().any(|scope| scope.0 == store)).unwrap_or(false)
    }

    pub(super) async fn run<T>(self, loader: impl Future<Output = T>) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                let _ = SCOPES.try_with(|scopes| scopes.borrow_mut().pop());
            }
        }
        let mut loader = pin!(loader);
        std::future::poll_fn(
            #[inline(always)]
            |context| {
                let _leave = SCOPES.try_with(|scopes| scopes.borrow_mut().push(self)).map(|()| Leave);
                loader.as_mut().poll(context)
            },
        )
        .await
    }
}
