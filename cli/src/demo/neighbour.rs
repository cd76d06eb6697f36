//! A noisy neighbour: the loudest customer of a shared cache evicts the others.

use anyhow::Result;

use super::Finding;
use super::contender::Customer;
use super::hot_set::HotSet;

/// The quiet customer needs more than an equal share, and has no reservation.
pub fn run() -> Result<Finding> {
    let workload = HotSet { share: 0.6, scanner: Customer::Neighbour, scan_rate: 10 };
    Ok(Finding {
        title: "Noisy neighbour: another tenant scans ten times as fast",
        rows: vec![
            ("Hit ratio of the quiet tenant, alone", workload.undisturbed().compare()?),
            ("Hit ratio of the quiet tenant, with the neighbour", workload.compare()?),
        ],
    })
}
