//! Learns the layout of a trace from its start.
//!
//! The first rows are cut with each delimiter in turn. A header is the surest sign of a table, and
//! after it, rows that agree on their number of columns. Text that is neither a table nor a list of
//! keys is refused: its lines would pass for keys, and give a meaningless hit ratio.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::cells::{decimal, digits, operation};
use super::lines::Lines;
use super::plain::bare;
use super::rows::Rows;
use super::table::{Kind, Shape};
use super::{Dialect, Format, Role, excerpt, oracle};

/// In order of trust.
const DELIMITERS: &[u8] = b"\t;,| ";
/// How many rows are looked at.
const ROWS: usize = 64;
/// The most lines of title above a list of keys, apart from comments.
const TITLES: usize = 8;

/// Which reader a trace needs.
pub enum Layout {
    Records,
    Keys { first_line: u64, verbatim: bool },
    Table(Shape),
}

/// The layout of the trace that starts with `head`.
pub fn layout(head: &[u8], dialect: &Dialect) -> Result<Layout> {
    match dialect.format {
        _ if dialect.whole_lines => return Ok(Layout::Keys { first_line: 1, verbatim: true }),
        Some(Format::OracleGeneral) => return Ok(Layout::Records),
        None if oracle::resembles(head) => return Ok(Layout::Records),
        _ => refuse_archives(head)?,
    }
    // A fault in the text ends the sample. The reader meets it again, and reports it with its line.
    let mut text = Lines::new(Box::new(head));
    let next_line = || Some((text.next().ok()??.to_vec(), text.number()));
    let lines: Vec<_> = std::iter::from_fn(next_line).take(ROWS).collect();

    if dialect.format != Some(Format::Plain) {
        lines.first().map_or(Ok(()), |line| refuse_documents(line.0.trim_ascii()))?;
        let delimiters = if dialect.delimiter.is_some() { dialect.delimiter.as_slice() } else { DELIMITERS };
        let samples: Vec<_> =
            delimiters.iter().filter_map(|&delimiter| Sample::cut(head, delimiter)).collect();
        let named = samples.iter().filter_map(|sample| sample.with_known_header(dialect));
        let by_header = named.min_by_key(|(known, _)| Reverse(*known)).map(|(_, shape)| shape);
        // Bars are common inside keys, so alone they show no table.
        let is_sign = |sample: &&Sample| sample.delimiter != b'|' || !dialect.columns.is_empty();
        let by_rows = || {
            samples
                .iter()
                .filter(is_sign)
                .map(|sample| sample.by_rows(dialect))
                .min_by_key(|shape| shape.kind == Kind::Csv)
        };
        if let Some(shape) = by_header.or_else(by_rows) {
            return Ok(Layout::Table(shape));
        } else if let (Some(Format::Arc | Format::Twitter), Some(line)) = (dialect.format, lines.first()) {
            bail!("line {}, {}, does not have the columns of that format", line.1, excerpt(&line.0));
        }
    }
    Ok(Layout::Keys { first_line: first_key(&lines), verbatim: false })
}

fn refuse_archives(head: &[u8]) -> Result<()> {
    let kind = match head {
        [b'P', b'K', 3, 4, ..] => "a zip archive or a workbook",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed with xz",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "compressed with bzip2",
        [0x04, 0x22, 0x4d, 0x18, ..] => "compressed with LZ4",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "in Parquet",
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head.contains(&0) => {
            "a tar archive"
        }
        _ => return Ok(()),
    };
    bail!("the file is {kind}; unpack or export the trace, and give it as a file or on standard input")
}

fn refuse_documents(line: &[u8]) -> Result<()> {
    let kind = match line {
        [b'<', ..] => "HTML or XML",
        [b'{' | b'['] | [b'{' | b'[', b'"' | b'{', ..] | [b'{', b' ', ..] => "JSON",
        _ => return Ok(()),
    };
    bail!(
        "{} looks like {kind}; extract a table or one key per line, or pass --whole-lines if each line is a key",
        excerpt(line)
    )
}

/// The number of the line after the comments, title and heading of a list of keys.
fn first_key(lines: &[(Vec<u8>, u64)]) -> u64 {
    let (texts, numbers): (Vec<_>, Vec<_>) =
        lines.iter().map(|line| (bare(&line.0), line.1)).filter(|line| !line.0.is_empty()).unzip();
    // A mark tells the lines above the keys from the keys, if it is only on a few lines at the top.
    let marked = |most: usize, mark: &dyn Fn(&[u8]) -> bool| {
        let above = texts.iter().take_while(|text| mark(text)).count();
        let stands_out =
            above <= most && above < texts.len() && !texts[above..].iter().any(|text| mark(text));
        if stands_out { above } else { 0 }
    };
    let is_comment = |text: &[u8]| text.starts_with(b"#") || text == b"sep="; // Excel's, without its delimiter.
    let mut above = marked(ROWS, &is_comment)
        .max(marked(TITLES, &|text| is_comment(text) || text.iter().any(|byte| DELIMITERS.contains(byte))))
        .max(marked(TITLES.min(texts.len() / 4), &|text| digits(text).is_none()));
    let is_heading =
        |text: &&[u8]| text.first().is_some_and(u8::is_ascii_alphabetic) && Role::Key.rank(text).is_some();
    above += usize::from(texts.get(above).is_some_and(is_heading));
    above.checked_sub(1).map_or(1, |last| numbers[last] + 1)
}

struct Row {
    line: u64,
    last_line: u64,
    cells: Vec<Vec<u8>>,
}

impl Row {
    /// The number of cells up to the last that has something in it.
    fn filled(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| decimal(cell).is_some())
    }

    fn is_comment(&self) -> bool {
        self.cells[0].starts_with(b"#") && !self.has_number()
    }

    fn is_twitter(&self) -> bool {
        let cells = &self.cells[..self.filled()];
        matches!(cells, [time, _, .., key_size, size, _, op, ttl]
            if [time, key_size, size, ttl].iter().all(|cell| decimal(cell).is_some()) && operation(op).is_ok())
    }

    fn is_arc(&self) -> bool {
        matches!(&self.cells[..], [_, _, unused, _] if unused == b"0")
            && self.cells.iter().all(|cell| digits(cell).is_some())
    }
}

/// The first rows, cut with a delimiter that most of them have.
struct Sample {
    delimiter: u8,
    rows: Vec<Row>,
    /// The commonest number of cells.
    width: usize,
}

impl Sample {
    fn cut(head: &[u8], delimiter: u8) -> Option<Self> {
        let mut cursor = Rows::new(Lines::new(Box::new(head)), delimiter);
        let next_row = || {
            cursor.advance().ok()?.then(|| Row {
                line: cursor.line(),
                last_line: cursor.last_line(),
                cells: cursor.cells().map(Vec::from).collect(),
            })
        };
        let rows: Vec<_> = std::iter::from_fn(next_row).take(ROWS).collect();
        let widths = || rows.iter().filter(|row| row.filled() > 1).map(|row| row.cells.len());
        let width = widths().max_by_key(|&width| widths().filter(|&other| other == width).count())?;
        // With one row of two, the wide one is either a title or a header, which names the key.
        let names_key =
            || rows[0].filled() > 1 && rows[0].cells.iter().any(|cell| Role::Key.rank(cell).is_some());
        let is_table =
            2 * widths().count() > rows.len() || (rows.len() == 2 && delimiter != b' ' && names_key());
        is_table.then_some(Self { delimiter, rows, width })
    }

    /// The table under the row with the most known headings, and their number.
    fn with_known_header(&self, dialect: &Dialect) -> Option<(usize, Shape)> {
        let is_known = |heading: &&Vec<u8>| {
            Role::ALL.iter().any(|role| role.rank(heading).is_some())
                || dialect.columns.iter().any(|assignment| assignment.names(heading))
        };
        // Past the title, a row with such words in it is a request that happens to have them.
        let top = self.rows.iter().take(self.body() + 2).take(ROWS / 2);
        let is_wide = |row: &Row| {
            if self.delimiter == b' ' { row.cells.len() == self.width } else { row.cells.len() > 1 }
        };
        let candidates = top.filter(|row| is_wide(row) && !row.has_number());
        let counted = candidates.map(|row| (row.cells.iter().filter(is_known).count(), row));
        let (known, header) =
            counted.filter(|(known, _)| *known > 0).min_by_key(|(known, _)| Reverse(*known))?;
        let is_fixed = matches!(dialect.format, Some(Format::Arc | Format::Twitter));
        (!is_fixed).then(|| (known, self.under(header)))
    }

    /// The table as its rows alone show it.
    fn by_rows(&self, dialect: &Dialect) -> Shape {
        let mut body = &self.rows[self.body()..];
        let header = body.first().filter(|row| !row.has_number() && body.get(1).is_some_and(Row::has_number));
        body = &body[usize::from(header.is_some())..];
        let mostly = |test: fn(&Row) -> bool| 2 * body.iter().filter(|row| test(row)).count() > body.len();
        let (kind, width) = match (dialect.format, header) {
            (Some(Format::Twitter), _) => (Kind::Twitter, 7),
            (Some(Format::Arc), _) => (Kind::Arc, 4),
            (_, Some(header)) => return self.under(header),
            (None, _) if mostly(Row::is_twitter) => (Kind::Twitter, 7),
            (None, _) if self.delimiter.is_ascii_whitespace() && mostly(Row::is_arc) => (Kind::Arc, 4),
            _ => (Kind::Csv, self.width),
        };
        Shape {
            kind,
            delimiter: self.delimiter,
            header: Vec::new(),
            width,
            title_lines: body[0].line - 1,
            first_line: body[0].line,
        }
    }

    /// The index of the first row below the title, which a spreadsheet pads with empty cells.
    fn body(&self) -> usize {
        let is_full = |row: &Row| row.cells.len() == self.width && row.filled() > 1 && !row.is_comment();
        // A row that starts with a number is a request, even a faulty one, unless it is a sentence.
        let is_request =
            |row: &Row| self.delimiter != b' ' && row.filled() > 1 && decimal(&row.cells[0]).is_some();
        self.rows.iter().position(|row| is_full(row) || is_request(row)).unwrap_or(0)
    }

    fn under(&self, header: &Row) -> Shape {
        let (width, first_line) = (header.filled(), header.last_line + 1);
        Shape {
            kind: Kind::Csv,
            delimiter: self.delimiter,
            header: header.cells[..width].to_vec(),
            width,
            title_lines: header.line - 1,
            first_line,
        }
    }
}
