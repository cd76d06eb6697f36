//! Request traces, streamed in constant memory.
//!
//! There are three layers: a [`Source`] gives decompressed bytes, [`Lines`] cuts them into lines of
//! text, and a [`Trace`] takes each line as a key.

mod lines;
mod source;

use anyhow::{Context, Result, bail, ensure};

use self::lines::Lines;
pub use self::source::Source;

/// A trace of one key per line.
pub struct Trace<'a> {
    source: &'a Source,
    lines: Lines,
    whole_lines: bool,
    started: bool,
}

impl<'a> Trace<'a> {
    /// Opens a trace. With `whole_lines`, it is accepted even if it looks like a table or a document.
    pub fn open(source: &'a Source, whole_lines: bool) -> Result<Self> {
        let bytes = source.open().with_context(|| format!("cannot open {source}"))?;
        Ok(Self { source, lines: Lines::new(bytes), whole_lines, started: false })
    }

    /// Lends the next key to `request`, or returns `false` at the end of the trace.
    ///
    /// Every error, including one from `request`, names the file and the line.
    pub fn next_request(&mut self, request: impl FnOnce(&[u8]) -> Result<()>) -> Result<bool> {
        self.advance(request).with_context(|| format!("{}, line {}", self.source, self.lines.number()))
    }

    fn advance(&mut self, request: impl FnOnce(&[u8]) -> Result<()>) -> Result<bool> {
        let Some(key) = self.lines.next()? else {
            ensure!(self.started, "the trace is empty: it ends before its first key");
            return Ok(false);
        };
        if !self.started && !self.whole_lines {
            check_first_key(key)?;
        }
        self.started = true;
        request(key)?;
        Ok(true)
    }
}

/// Refuses text of another format. Its lines would pass for keys, and give a meaningless hit ratio.
fn check_first_key(key: &[u8]) -> Result<()> {
    let resemblance = match key {
        [b'<', ..] => "HTML or XML",
        [b'{' | b'['] | [b'{' | b'[', b'"' | b'{', ..] => "JSON",
        _ if key.iter().any(|byte| b",;\t ".contains(byte)) => "several columns or words",
        _ => return Ok(()),
    };
    let excerpt: String = String::from_utf8_lossy(key).chars().take(60).collect();
    bail!(
        "{excerpt:?} looks like {resemblance}, not a key; \
         extract one key per line, or pass --whole-lines if each line is a key"
    )
}
