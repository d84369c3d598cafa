//! Reads what a user gives the program besides its flags: environment variables and small files.
//!
//! Both often arrive with characters that were not meant as part of the value. White space around a
//! value is dropped. Anything else of that kind is a *stray*, and is refused by name.

pub mod file;
pub mod stray;
pub mod variable;
