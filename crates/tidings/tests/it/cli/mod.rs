//! The command line, tested by running the built binary against a real server.

mod catalog;
mod connecting;
mod faulty_proxy;
mod files;
mod listen;
mod listen_pull;
mod manage;
mod pulling;
mod readers;
mod resources;
mod resuming;
mod send;
mod sessions;
mod shell;
mod support;
mod tail;
mod variables;
mod verify;
