//! Markdown tables, and the figures that go in them.

use std::fmt;

/// A Markdown table, padded to be readable in a terminal too.
#[derive(Debug)]
pub struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with these column headings and no rows.
    pub fn new(title: impl Into<String>, headings: impl IntoIterator<Item: ToString>) -> Self {
        let mut table = Self { title: title.into(), rows: Vec::new() };
        table.row(headings);
        table
    }

    /// Adds a row. Cells that it lacks stay empty.
    pub fn row(&mut self, cells: impl IntoIterator<Item: ToString>) {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column| self.rows.iter().filter_map(|row| row.get(column)).map(String::len).max();
        let widths: Vec<usize> = (0..).map_while(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        writeln!(f, "{}\n", self.title)?;
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (column, &width) in widths.iter().enumerate() {
                write!(f, "| {:width$} ", row.get(column).map_or("", String::as_str))?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// Builds the cells of a row from expressions of different types.
#[macro_export]
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

/// `share`, where 1 is the whole, as a percentage.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// The median of `samples`, which must not be empty.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

/// The arithmetic mean of `samples`.
pub fn mean(samples: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        samples.into_iter().fold((0.0, 0.0), |(sum, count), sample| (sum + sample, count + 1.0));
    sum / count
}
