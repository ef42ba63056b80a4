//! Runs the real command on real projects and programs.

mod command;
mod project;

mod allocators;
mod bad_input;
mod configuration;
mod growth;
mod interruption;
mod libtest;
mod output;
mod programs;
mod published;
mod run;
mod stacks;
