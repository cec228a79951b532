//! The `cofferdam` command, run as a user runs it.

#[allow(dead_code)]
#[path = "../support"]
mod support {
    pub mod deployment;
    pub mod postgres;
    pub mod process;
    pub mod server;
}

mod bench;
mod command;
mod replay;
mod scenarios;
