//! How tables and figures look in every report.

use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};

/// Lays out rows of a label, aligned left, and its figures, aligned right.
pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        if column.index == 0 {
            column.set_padding((0, 0));
        } else {
            column.set_padding((2, 0)).set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A share from 0 to 1, as a percentage.
pub fn percent(share: f64, decimals: usize) -> String {
    format!("{:.decimals$}%", 100.0 * share)
}

/// A time in milliseconds, without the unit. Short times get decimals.
pub fn milliseconds(time: Duration) -> String {
    let millis = 1e3 * time.as_secs_f64();
    let decimals = if millis < 10.0 { 3 } else { 0 };
    format!("{millis:.decimals$}")
}

/// A number of bytes, in binary units.
pub fn size(bytes: usize) -> String {
    ByteSize(bytes as u64).to_string()
}
