//! Turning holes into free slabs, a few items at a time.

use std::sync::Arc;

use arrayvec::ArrayVec;
use floodwall_allocator::Goal;

use super::Core;
use crate::raw::evacuation::{Contents, Evacuation, Move, Occupant};
use crate::raw::index::Index;
use crate::store::Store;

/// Items are looked up this many at a time, so that the waits for their buckets overlap.
const BATCH: usize = 16;

/// At most one evacuation, which any thread may take a step further.
#[derive(Default)]
pub(super) struct Compactor {
    evacuation: Option<Evacuation>,
}

impl Compactor {
    pub(super) fn is_busy(&self) -> bool {
        self.evacuation.is_some()
    }

    /// Moves about `bytes` towards `goal`. Returns `false` if there is nothing to gain, or if what
    /// was under way had to be abandoned.
    pub(super) fn step(&mut self, core: &Core, goal: Goal, mut bytes: usize) -> bool {
        let memory = &core.memory;
        let begin = || {
            let items = Evacuation::begin(memory, Contents::Items, goal, &memory.pins());
            items.or_else(|| Evacuation::begin(memory, Contents::Tables, goal, &[]))
        };
        let Some(mut evacuation) = self.evacuation.take().or_else(begin) else { return false };
        while let Some(moved) = move_batch(core, &mut evacuation, bytes) {
            if moved >= bytes {
                self.evacuation = Some(evacuation);
                return true;
            }
            bytes -= moved;
        }
        evacuation.end(memory)
    }
}

/// Moves the next few occupants, and returns their bytes, unless there are no more or one is stuck.
fn move_batch(core: &Core, evacuation: &mut Evacuation, bytes: usize) -> Option<usize> {
    let (size, occupants) = evacuation.next(&core.memory, bytes, BATCH)?;
    let mut batch = ArrayVec::<(Option<Arc<Store>>, Occupant<'_>, u64), BATCH>::new();
    let mut last_owner = None;
    for (owner, occupant) in occupants {
        let hash = match occupant {
            Occupant::Item(item) => core.hasher.item(item),
            Occupant::Table { hash, .. } => hash,
        };
        let store = if last_owner.replace(owner) == Some(owner) {
            batch[batch.len() - 1].0.clone()
        } else {
            core.store(owner)
        };
        store.iter().for_each(|store| store.index.prefetch_bucket(hash));
        batch.push((store, occupant, hash));
    }

    let (mut lane, mut copied) = (core.memory.background_lane(), 0);
    for &(ref store, occupant, hash) in &batch {
        let mut attempt = |index: &Index| match occupant {
            Occupant::Item(item) => index.lock(hash, &mut lane).move_item(item, hash),
            Occupant::Table { address, .. } => index.lock(hash, &mut lane).move_table(address),
        };
        match (store.as_ref().map_or(Move::Absent, |store| attempt(&store.index)), occupant) {
            (Move::Done, _) => copied += size,
            (Move::Absent, Occupant::Item(item)) => lane.retire_from_debris(item, hash),
            (Move::Absent, Occupant::Table { .. }) => {}
            (Move::NoRoom, _) => return None,
        }
    }
    core.ledger.count_compacted(copied);
    Some(batch.len() * size)
}
