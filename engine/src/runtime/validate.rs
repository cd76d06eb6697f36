//! A check of every invariant, for tests and fuzzers.

use super::Core;

impl Core {
    /// Panics if the indexes, the accounts and the heaps disagree. Nothing else may be using the
    /// cache, and no value or removed tenant may be held.
    pub(crate) fn validate(&self) {
        super::housekeeper::between_visits(self, || {
            self.maintain();
            let (mut granted, mut used) = (0, 0);
            for store in self.stores() {
                used += store.validate();
                granted += store.account.granted();
            }
            assert_eq!(granted, self.ledger.granted(), "the ledger is the sum of the accounts");
            assert!(self.overdraft() == 0 || self.ledger.budget() == 0 || self.ledger.reserved() > 0);

            let usages = [self.memory.items.usage(), self.memory.tables.usage()];
            let heaps: usize = usages.iter().map(|usage| usage.total() - usage.allocated).sum();
            let charged = used + heaps + self.memory.bookkeeping();
            assert_eq!(
                charged,
                self.memory.budget.used(),
                "the budget is charged for what is in use: {usages:?}"
            );
        });
    }
}
