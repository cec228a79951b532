//! The `cofferdam` command, run as a user runs it.

mod bench;
mod command;
mod replay;
mod scenarios;
