//! Drives the `floodwall` binary as a user would.

mod demo;
mod files;
mod replay;
mod sandbox;
