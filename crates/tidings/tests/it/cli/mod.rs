//! The client's commands: the built binary, run against a real server.

mod connecting;
mod listen;
mod manage;
mod relay;
mod resuming;
mod send;
mod shell;
mod tail;
mod verify;
