//! Which bucket of a table has the entry that ends first.

use super::NEVER;
use crate::Word;

const FAN_OUT: usize = 8;

/// For each bucket, a time before which none of its entries ends, in a tree of minimums. Entries
/// need no links for this, and a write that ends later than its neighbours touches one word.
///
/// Node `n` has children `8n + 1` to `8n + 8`, and the buckets are the last nodes. Each holds
/// `NEVER - time`, so that zeroed memory is an empty tree.
#[derive(Clone, Copy, Debug)]
pub struct DueTree<'a> {
    nodes: &'a [Word],
    first_leaf: usize,
}

impl<'a> DueTree<'a> {
    /// The words that a table of `buckets` keeps for the tree.
    #[inline]
    pub fn words(buckets: usize) -> usize {
        buckets + buckets.saturating_sub(1).div_ceil(FAN_OUT - 1)
    }

    /// The tree in `words`.
    #[inline]
    pub fn new(words: &'a [Word], buckets: usize) -> Self {
        Self { nodes: words, first_leaf: words.len() - buckets }
    }

    /// The earliest time of any bucket.
    #[inline]
    pub fn earliest(self) -> u64 {
        NEVER - self.nodes[0].get()
    }

    /// The bucket with that time.
    pub fn earliest_bucket(self) -> usize {
        let mut node = 0;
        while node < self.first_leaf {
            node =
                self.children(node).max_by_key(|&child| self.nodes[child].get()).expect("it is not a leaf");
        }
        node - self.first_leaf
    }

    /// Notes that `bucket` has an entry that ends at `time`.
    #[inline]
    pub fn note(self, bucket: usize, time: u64) {
        let mut node = self.first_leaf + bucket;
        while self.nodes[node].get() < NEVER - time {
            self.nodes[node].set(NEVER - time);
            node = node.saturating_sub(1) / FAN_OUT;
        }
    }

    /// Replaces a bucket's time.
    pub fn set(self, bucket: usize, time: u64) {
        let mut node = self.first_leaf + bucket;
        self.nodes[node].set(NEVER - time);
        while node > 0 {
            node = (node - 1) / FAN_OUT;
            self.nodes[node].set(self.children(node).map(|child| self.nodes[child].get()).max().unwrap_or(0));
        }
    }

    fn children(self, node: usize) -> std::ops::Range<usize> {
        FAN_OUT * node + 1..(FAN_OUT * (node + 1) + 1).min(self.nodes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_come_out_in_the_order_of_their_times() {
        for buckets in [1, 2, 8, 9, 10, 67, 601] {
            let words: Vec<_> = (0..DueTree::words(buckets)).map(|_| Word::default()).collect();
            let (tree, time) = (DueTree::new(&words, buckets), |bucket| (bucket * 7919 % 1009) as u64);
            for bucket in 0..buckets {
                [5, 0, 9].into_iter().for_each(|later| tree.note(bucket, time(bucket) + later));
            }
            let mut order: Vec<_> = (0..buckets).collect();
            order.sort_by_key(|&bucket| time(bucket));
            for bucket in order {
                assert_eq!((tree.earliest(), tree.earliest_bucket()), (time(bucket), bucket));
                tree.set(bucket, NEVER);
            }
            assert_eq!(tree.earliest(), NEVER);
        }
    }
}
