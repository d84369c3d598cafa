//! The client commands, tested by running the built binary against a real server.

mod connecting;
mod faulty_proxy;
mod listen;
mod manage;
mod resuming;
mod send;
mod shell;
mod tail;
mod verify;
