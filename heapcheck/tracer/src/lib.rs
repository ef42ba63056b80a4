//! The tracer that `cargo heapcheck` preloads, and the layout of the ledger that it writes.
//!
//! This crate is a part of `cargo-heapcheck`, which pins its exact version. It has no stable API.
//!
//! As an ordinary dependency it has only [`declared`], [`ledger`], [`patch`] and [`protocol`]. Built with
//! `--cfg preload` as a shared library, it also exports the hooks.

#![no_std]

pub mod declared;
pub mod ledger;
pub mod patch;
pub mod protocol;

// Compiled in both builds, so that the linter and the unit tests see it.
#[cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[cfg_attr(not(preload), allow(dead_code))]
mod preload;
