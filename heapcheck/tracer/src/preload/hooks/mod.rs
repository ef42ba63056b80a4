//! The functions that the tracer exports in place of glibc's and the C++ runtime's.
//!
//! A hook is unsafe to call for the same reasons as the function that it replaces. Where a `SAFETY`
//! comment says that the program guarantees something, that function's own contract requires it.

mod allocator;
mod attaching;
mod command_wait;
mod cxx;
mod declared;
mod declared_calls;
mod descriptors;
mod exec;
mod exit_guard;
mod jumps;
mod library;
mod lifecycle;
mod malloc;
mod mappings;
mod owners;
mod pass_through;
mod patching;
mod repeat;
mod repeated_function;
mod shutdown;
mod start_main;
mod tasks;
mod teardown;
