//! The command line of `floodwall replay`, and the cache that it asks for.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use clap::{ArgGroup, Args};
use floodwall::TenantConfig;

use crate::trace::Source;

/// What to replay, and in how large a cache.
#[derive(Debug, Args)]
#[command(group(ArgGroup::new("capacity").required(true).multiple(true)))]
pub struct Options {
    /// Files of one key per line (plain, gzip or Zstandard), or - for standard input. Each is a tenant
    #[arg(value_name = "TRACE", required = true)]
    pub traces: Vec<Source>,

    /// The most entries that each tenant may hold
    #[arg(long, value_name = "N", group = "capacity")]
    pub entries: Option<NonZeroUsize>,

    /// The budget that all tenants share, such as 256MiB
    #[arg(long, value_name = "SIZE", group = "capacity", value_parser = bytes)]
    pub memory: Option<usize>,

    /// The size of the value that a miss inserts
    #[arg(long, value_name = "SIZE", default_value = "100B", value_parser = bytes)]
    pub value_size: usize,

    /// Take each line as a key, even if the trace looks like a table or a document
    #[arg(long)]
    pub whole_lines: bool,
}

impl Options {
    /// `--memory`, or else a budget so generous that only `--entries` should cause evictions.
    pub fn budget(&self) -> usize {
        const KEY_ALLOWANCE: usize = 1 << 10;
        const LEAST: usize = 64 << 20;
        const MOST: u64 = 64 << 30;

        self.memory.unwrap_or_else(|| {
            let entries = self.entries.map_or(0, NonZeroUsize::get).saturating_mul(self.traces.len());
            let per_entry = self.value_size.saturating_add(KEY_ALLOWANCE).saturating_mul(2);
            entries.saturating_mul(per_entry).clamp(LEAST, usize::try_from(MOST).unwrap_or(1 << 30))
        })
    }

    /// The settings of every tenant.
    pub fn tenant_config(&self) -> TenantConfig {
        match self.entries {
            Some(entries) => TenantConfig::new().max_entries(entries.get()),
            None => TenantConfig::new(),
        }
    }
}

fn bytes(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse().map_err(|_| "expected a size such as 100B, 4KiB or 256MiB")?;
    usize::try_from(size.as_u64()).map_err(|_| format!("{size} is more than this machine can address"))
}
