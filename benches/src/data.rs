//! Traces and size histograms, read from the folder that a benchmark is given.

use crate::entry::{MAX_VALUE_LEN, pick};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

/// A folder of benchmark data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Folder(PathBuf);

impl std::str::FromStr for Folder {
    type Err = anyhow::Error;

    /// Cargo runs benchmarks in the package's folder, so a relative path is also tried from the workspace's.
    fn from_str(path: &str) -> Result<Self> {
        let from_workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
        let found = [PathBuf::from(path), from_workspace].into_iter().find(|path| path.is_dir());
        found.map(Self).context("no such folder, from either the package or the workspace")
    }
}

impl Folder {
    /// The requests of `NAME.txt.zst`, which has one numeric key on each line.
    pub fn trace(&self, name: &str) -> Result<Vec<u32>> {
        let path = self.0.join(format!("{name}.txt.zst"));
        let read = || -> Result<_> {
            let lines = BufReader::new(zstd::Decoder::new(File::open(&path)?)?).lines();
            lines.map(|line| Ok(line?.parse()?)).collect()
        };
        read().with_context(|| format!("cannot read the trace {}", path.display()))
    }

    /// The text of `NAME.tsv`.
    pub fn tsv(&self, name: &str) -> Result<String> {
        let path = self.0.join(format!("{name}.tsv"));
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The histogram in `NAME.tsv`, which has a heading, then a size and a count on each line.
    pub fn sizes(&self, name: &str) -> Result<Sizes> {
        Sizes::parse(&self.tsv(name)?).with_context(|| format!("{name}.tsv is not a histogram of sizes"))
    }
}

/// A distribution of value sizes.
#[derive(Debug)]
pub struct Sizes {
    /// Each size, with the sum of the counts up to and including its own.
    cumulative: Vec<(usize, u64)>,
    total: u64,
    /// The mean size.
    pub mean: usize,
    /// The largest size.
    pub largest: usize,
}

impl Sizes {
    /// Sizes spread evenly from three quarters of `mean` to five quarters.
    pub fn around(mean: usize) -> Self {
        Self::new((mean - mean / 4..=mean + mean / 4).map(|size| (size, 1)).collect())
    }

    /// The size of the value of the key numbered `id`.
    pub fn of(&self, id: u64) -> usize {
        let point = pick(id, self.total);
        self.cumulative[self.cumulative.partition_point(|&(_, sum)| sum <= point)].0
    }

    fn parse(text: &str) -> Result<Self> {
        let mut counts = Vec::new();
        for line in text.lines().skip(1) {
            let (size, count) = line.split_once('\t').with_context(|| format!("no tab in {line:?}"))?;
            let size = size.parse()?;
            ensure!(size <= MAX_VALUE_LEN, "a size of {size} bytes is over the limit of {MAX_VALUE_LEN}");
            counts.push((size, count.parse()?));
        }
        ensure!(counts.iter().any(|&(_, count)| count > 0), "it counts no values");
        Ok(Self::new(counts))
    }

    fn new(mut counts: Vec<(usize, u64)>) -> Self {
        let (mut total, mut bytes, mut largest) = (0, 0, 0);
        for (size, count) in &mut counts {
            total += *count;
            bytes += *size as u64 * *count;
            largest = largest.max(*size);
            *count = total;
        }
        Self { cumulative: counts, total, mean: (bytes / total) as usize, largest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_histogram() {
        let sizes = Sizes::parse("bytes\tcount\n10\t3\n20\t0\n50\t1\n").unwrap();
        assert_eq!((sizes.mean, sizes.largest), (20, 50));
        let count = |size| (0..10_000).filter(|&id| sizes.of(id) == size).count();
        assert!((7300..7700).contains(&count(10)));
        assert_eq!(count(10) + count(50), 10_000);
    }

    #[test]
    fn malformed_histograms_are_refused() {
        for rows in ["", "10 3", "10\t0", "ten\t3", "999999999\t1"] {
            assert!(Sizes::parse(&format!("bytes\tcount\n{rows}")).is_err(), "{rows:?}");
        }
    }
}
