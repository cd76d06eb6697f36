//! The origin behind a cache, and what a trap costs it and its callers.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

/// The burden of some requests, on the origin and on those who made them.
#[derive(Clone, Copy, Default)]
pub struct Toll {
    /// The calls that reached the origin.
    pub calls: usize,
    /// How long a request took, on average.
    pub mean_wait: Duration,
}

/// An origin that answers one call at a time, in real time.
pub struct Origin {
    service_time: Duration,
    calls: Mutex<usize>,
}

impl Origin {
    /// An origin that takes `service_time` over each call.
    pub fn new(service_time: Duration) -> Self {
        Self { service_time, calls: Mutex::new(0) }
    }

    /// Waits for a turn, and then for the answer.
    pub fn call(&self) {
        let mut calls = self.calls.lock().expect("no call panics");
        *calls += 1;
        thread::sleep(self.service_time);
    }

    /// The toll of requests that took `waits`.
    pub fn toll(self, waits: &[Duration]) -> Toll {
        Toll {
            calls: self.calls.into_inner().expect("no call panics"),
            mean_wait: waits.iter().sum::<Duration>() / waits.len() as u32,
        }
    }
}
