//! Where the bytes of a trace come from.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

use deko::bufread::AnyDecoder;

/// A trace as the command line names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// `-`
    Stdin,
    /// Any other argument.
    File(PathBuf),
}

impl Source {
    /// Opens the trace, decompressing it if its content is gzip or Zstandard.
    pub fn open(&self) -> io::Result<Box<dyn Read>> {
        let stored: Box<dyn Read> = match self {
            Self::Stdin => Box::new(io::stdin()),
            Self::File(path) => Box::new(File::open(path)?),
        };
        Ok(Box::new(AnyDecoder::new(BufReader::new(stored))))
    }
}

impl From<OsString> for Source {
    fn from(argument: OsString) -> Self {
        if argument == "-" { Self::Stdin } else { Self::File(argument.into()) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
