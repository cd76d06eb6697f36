//! The cache as its users see it. Tests that measure the whole process are in `process.rs`.
#![cfg(not(loom))]

mod api;
mod memory;
mod model;
mod objects;
mod store;
mod tenants;
mod traffic;
