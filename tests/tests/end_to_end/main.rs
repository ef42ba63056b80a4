//! Runs the real command on real projects and programs.

mod browser;
mod command;
mod project;

mod allocators;
mod allowing;
mod bad_input;
mod baselines;
mod budgets;
mod builds;
mod configuration;
mod editing;
mod examples;
mod faults;
mod growth;
mod holders;
mod interruption;
mod ledger;
mod library;
mod libtest;
mod loops;
mod output;
mod page;
mod pinned;
mod probes;
mod programs;
mod published;
mod pull_requests;
mod recordings;
mod resources;
mod run;
mod slow;
mod stacks;
mod surroundings;
mod tracer;
mod types;
