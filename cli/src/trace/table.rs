//! Requests from the rows of a table: CSV and its kin, Meta's and Twitter's traces, and ARC's.

use anyhow::{Context, Result, ensure};
use floodwall::limits::MAX_NAME_LEN;

use super::cells::{self, Times};
use super::columns::Columns;
use super::lines::Lines;
use super::rows::Rows;
use super::{Description, Dialect, Operation, Reader, Request, Role, TimeUnit, excerpt};

/// The most requests that one row may stand for.
const MAX_COUNT: u64 = 1 << 20;

/// What the start of a table shows.
pub struct Shape {
    pub kind: Kind,
    pub delimiter: u8,
    /// Empty if there is no header.
    pub header: Vec<Vec<u8>>,
    /// The number of columns.
    pub width: usize,
    /// The lines above the header, or above the first row if there is none.
    pub title_lines: u64,
    /// The line after the title and the header.
    pub first_line: u64,
}

/// Where the meaning of the columns comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The header, or the user.
    Csv,
    /// Keys are not quoted, even if they hold commas.
    Twitter,
    /// A row stands for a run of blocks.
    Arc,
}

/// The requests of a table.
pub struct Table<'a> {
    rows: Rows<'a>,
    shape: Shape,
    columns: Columns,
    times: Times,
    ttl_unit: TimeUnit,
    /// How many more requests the current row stands for.
    left: u64,
    /// The current block of an ARC row.
    block: u64,
}

impl<'a> Table<'a> {
    pub fn new(mut lines: Lines<'a>, shape: Shape, dialect: &Dialect) -> Result<Self> {
        use Role::{Count, Key, KeySize, Op, Size, Time, Ttl};
        let columns = match shape.kind {
            Kind::Csv => Columns::named(&shape.header),
            Kind::Twitter => {
                Columns::fixed(&[Some(Time), Some(Key), Some(KeySize), Some(Size), None, Some(Op), Some(Ttl)])
            }
            Kind::Arc => Columns::fixed(&[Some(Key), Some(Count)]),
        };
        let columns = columns.assign(&dialect.columns, &shape.header, shape.width)?;
        let unit = |role| TimeUnit::of_heading(shape.header.get(columns.of(role)?)?);
        let (times, ttl_unit) =
            (Times::new(dialect.time_unit.or(unit(Time))), unit(Ttl).unwrap_or(TimeUnit::Seconds));
        lines.skip_to(shape.first_line)?;
        Ok(Self {
            rows: Rows::new(lines, shape.delimiter),
            shape,
            columns,
            times,
            ttl_unit,
            left: 0,
            block: 0,
        })
    }

    /// Whether the row is a comment, or the header again, as in files that were joined.
    fn is_aside(&self) -> bool {
        let Self { rows, shape, .. } = self;
        (rows.len() != shape.width && rows.cell(0).starts_with(b"#"))
            || (!shape.header.is_empty()
                && shape.header.iter().enumerate().all(|(at, heading)| heading == rows.cell(at)))
    }

    /// Reads the current row into `request`, and returns how many requests it stands for.
    fn interpret(&mut self, request: &mut Request) -> Result<u64> {
        let Self { rows, shape: Shape { kind, width, delimiter, .. }, columns, .. } = self;
        let surplus = rows.cells().enumerate().skip(*width).filter(|(_, cell)| !cell.is_empty()).last();
        let surplus = surplus.map_or(0, |(at, _)| at + 1 - *width);
        ensure!(
            rows.len() >= *width && (surplus == 0 || *kind == Kind::Twitter),
            "expected {width} columns, and found {}: {}",
            rows.len(),
            if surplus > 0 { "a cell that holds a delimiter needs quotes" } else { "the row is cut short" }
        );

        let mut count = 1;
        request.operation = Operation::Read;
        for (role, column) in columns.used() {
            // Surplus cells are pieces of Twitter's key, in the second column.
            let cell = rows.cell(if column > 1 { column + surplus } else { column });
            let given = || Some(cell).filter(|cell| !cells::is_missing(cell));
            let mut read = || {
                match role {
                    Role::Key if *kind == Kind::Arc => self.block = cells::whole(cell)?,
                    Role::Key => {
                        ensure!(!cell.is_empty(), "is empty");
                        cell.clone_into(&mut request.key);
                        for piece in rows.cells().skip(2).take(surplus) {
                            request.key.push(*delimiter);
                            request.key.extend_from_slice(piece);
                        }
                    }
                    Role::Size => request.size = given().map(cells::size).transpose()?,
                    Role::KeySize => request.key_size = given().map(cells::size).transpose()?,
                    Role::Time => {
                        // Where semicolons separate cells, it is because commas separate decimals.
                        cells::check_separator(cell, if *delimiter == b';' { b"" } else { b"," })?;
                        request.time = self.times.read(cell)?;
                    }
                    Role::Ttl => {
                        request.ttl =
                            given().map_or(Ok(None), |cell| cells::parse_duration(cell, self.ttl_unit))?
                    }
                    Role::Op => request.operation = cells::operation(cell)?,
                    Role::Tenant => {
                        ensure!(
                            cell.len() <= MAX_NAME_LEN,
                            "is longer than the limit of {MAX_NAME_LEN} bytes"
                        );
                        cell.clone_into(&mut request.tenant);
                    }
                    Role::Count => {
                        count = cells::whole(cell)?;
                        ensure!(count <= MAX_COUNT, "is above the limit of {MAX_COUNT}");
                    }
                }
                Ok(())
            };
            read().map_err(|cause| {
                let hint = if role == Role::Key {
                    String::new()
                } else {
                    format!(" (--columns {role}=none ignores the column)")
                };
                anyhow::anyhow!("the {role} in column {}, {}, {cause}{hint}", column + 1, excerpt(cell))
            })?;
        }
        if (request.operation, request.size) == (Operation::Read, Some(0)) && columns.of(Role::Op).is_some() {
            request.operation = Operation::Probe;
        }
        Ok(count)
    }
}

impl Reader for Table<'_> {
    fn read(&mut self, request: &mut Request) -> Result<bool> {
        if self.left > 0 && self.shape.kind == Kind::Arc {
            self.block =
                self.block.checked_add(1).context("the run of blocks goes past the highest number")?;
        }
        while self.left == 0 {
            if !self.rows.advance()? {
                return Ok(false);
            } else if !self.is_aside() {
                self.left = self.interpret(request)?;
            }
        }
        self.left -= 1;
        if self.shape.kind == Kind::Arc {
            self.block.to_le_bytes()[..].clone_into(&mut request.key);
        }
        Ok(true)
    }

    fn place(&self) -> String {
        format!("line {}", self.rows.line())
    }

    fn describe(&self) -> Description {
        let Self { shape, columns, .. } = self;
        let heading = |at: usize| Some(String::from_utf8_lossy(shape.header.get(at)?).into_owned());
        let unused = (0..shape.width).filter(|&at| columns.used().all(|(_, used)| used != at));
        Description {
            name: String::new(),
            format: match shape.kind {
                Kind::Twitter => "Twitter",
                Kind::Arc => "ARC",
                Kind::Csv => "table",
            },
            fields: columns.used().map(|(role, at)| (role, heading(at))).collect(),
            unused_columns: unused.filter_map(heading).filter(|heading| !heading.is_empty()).collect(),
            time_unit: self.times.unit(),
            skipped_lines: shape.title_lines,
        }
    }
}
