//! Traces as people save them, and files that are not traces.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::sandbox::{Sandbox, cycle};

const REPLAY: &str = "replay trace --entries 100000";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(text: &str) -> Vec<u8> {
    zstd::encode_all(text.as_bytes(), 0).unwrap()
}

#[track_caller]
fn refused(content: impl AsRef<[u8]>, causes: &[&str]) {
    Sandbox::new().with("trace", content).refuses(REPLAY, causes);
}

#[test]
fn every_way_of_saving_a_trace_gives_the_same_result() {
    let clean = cycle(15_000, 2); // Several buffers long.
    let (head, tail) = clean.split_at(1003); // In the middle of a key.
    let marked = format!("\u{feff}{clean}");
    let forms: [(&str, Vec<u8>); 14] = [
        ("clean", clean.clone().into()),
        ("CRLF", clean.replace('\n', "\r\n").into()),
        ("CR", clean.replace('\n', "\r").into()),
        ("mixed endings", (head.replace('\n', "\r\n") + tail).into()),
        ("blank rows", format!("\n{}", clean.replace('\n', "\n\n \t\n")).into()),
        ("stray spaces", (head.replace('\n', " \t\n ") + tail).into()),
        ("no final newline", clean.trim_end().into()),
        ("byte-order mark", marked.clone().into()),
        ("UTF-16", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("gzip", gzip(&clean)),
        ("gzip members", [gzip(head), gzip(""), gzip(tail)].concat()),
        ("gzip with a byte-order mark", gzip(&marked)),
        ("Zstandard", zstd(&clean)),
        ("Zstandard frames", [zstd(head), zstd(tail)].concat()),
    ];
    for (form, content) in forms {
        let screen = Sandbox::new().with("trace", content).report(REPLAY);
        assert_eq!(screen.figures("trace")[..4], [30_000.0, 15_000.0, 50.0, 15_000.0], "{form}");
    }
}

#[test]
fn keys_are_compared_as_bytes() {
    let screen = Sandbox::new().with("trace", b"caf\xe9\ncaf\xe8\nCAF\xe9\ncaf\xe9").report(REPLAY);
    assert_eq!(screen.figures("trace")[..2], [4.0, 1.0]);
}

#[test]
fn the_shortest_and_longest_keys_are_accepted() {
    for key in ["k".to_owned(), "k".repeat(65_536)] {
        assert_eq!(Sandbox::new().with("trace", key).report(REPLAY).figures("trace")[..2], [1.0, 0.0]);
    }
}

#[test]
fn an_empty_trace_is_an_error() {
    for content in [vec![], "\u{feff}".into(), " \r\n\n".into(), gzip(""), zstd("")] {
        refused(content, &["trace, line ", "empty"]);
    }
}

#[test]
fn a_truncated_trace_is_an_error() {
    for whole in [gzip(&cycle(30_000, 1)), zstd(&cycle(30_000, 1))] {
        for length in [5, whole.len() / 2, whole.len() - 1] {
            refused(&whole[..length], &["trace, line ", "truncated"]);
        }
    }
}

#[test]
fn a_damaged_trace_is_an_error() {
    let mut damaged = gzip(&cycle(100, 1));
    let checksum = damaged.len() - 8;
    damaged[checksum] ^= 1;
    refused(damaged, &["trace, line ", "checksum"]);
}

#[test]
fn an_overlong_line_is_an_error() {
    refused(format!("a\r\n\r\n{}\r\n", "k".repeat(1 << 20)), &["trace, line 3", "65536 bytes"]);
}

#[test]
fn other_formats_are_named_and_refused() {
    refused(b"PK\x03\x04\x14\0", &["trace, line 1", "0x03 at column 3", "not text"]);
    refused("\ntime,key\n1,a\n", &["trace, line 2", "\"time,key\"", "columns", "--whole-lines"]);
    refused("1 8 0 0\n", &["trace, line 1", "columns"]);
    refused("{\"key\":1}\n", &["trace, line 1", "JSON"]);
    refused("<html>\n", &["trace, line 1", "HTML"]);
}

#[test]
fn whole_lines_allows_keys_that_look_like_rows() {
    let sandbox = Sandbox::new().with("trace", "select a, b\nselect a, c\nselect a, b\n");
    assert_eq!(sandbox.report(&format!("{REPLAY} --whole-lines")).figures("trace")[..2], [3.0, 1.0]);
}

#[test]
fn a_missing_file_is_named() {
    Sandbox::new().refuses(REPLAY, &["cannot open trace"]);
}
