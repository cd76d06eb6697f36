//! A weighted draw.

/// Draws a holder with a chance in proportion to its tickets. Both a draw and a change take time
/// logarithmic in the number of holders, so that no write has to visit every tenant.
#[derive(Debug, Default)]
pub struct Lottery {
    /// A Fenwick tree: node `i`, counting from 1, sums the `i & -i` holders that end at `i`.
    /// Its length is zero or a power of two.
    sums: Vec<usize>,
}

impl Lottery {
    /// Changes a holder's tickets from `old`, which is 0 at first, to `new`.
    pub fn change(&mut self, holder: usize, old: usize, new: usize) {
        while self.sums.len() <= holder {
            let total = self.total();
            self.sums.resize((2 * self.sums.len()).max(1) - 1, 0);
            self.sums.push(total);
        }
        let mut node = holder + 1;
        while let Some(sum) = self.sums.get_mut(node - 1) {
            *sum = *sum - old + new;
            node += node & node.wrapping_neg();
        }
    }

    /// The holder that `random` picks, unless there are no tickets.
    pub fn draw(&self, random: u64) -> Option<usize> {
        let mut ticket = ((u128::from(random) * self.total() as u128) >> 64) as usize;
        let (mut holder, mut step) = (0, self.sums.len() / 2);
        while step > 0 {
            if let Some(rest) = ticket.checked_sub(self.sums[holder + step - 1]) {
                (holder, ticket) = (holder + step, rest);
            }
            step /= 2;
        }
        (self.total() > 0).then_some(holder)
    }

    fn total(&self) -> usize {
        self.sums.last().copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_holder_wins_once_per_ticket() {
        let mut lottery = Lottery::default();
        assert_eq!(lottery.draw(7), None);
        for (holder, old, new) in [(0, 0, 3), (5, 0, 9), (2, 0, 1), (5, 9, 4), (11, 0, 8)] {
            lottery.change(holder, old, new);
        }
        let mut wins = [0; 12];
        (0..16).for_each(|ticket| wins[lottery.draw(ticket << 60).unwrap()] += 1);
        assert_eq!(wins, [3, 0, 1, 0, 0, 4, 0, 0, 0, 0, 0, 8]);
    }
}
