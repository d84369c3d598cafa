//! Writes that are gathered first, so that on PostgreSQL they can share one round trip with the
//! commit.

use super::{Connection, ParamSets, Tx};
use crate::Result;

/// Statements whose results nobody needs, each with the sets of parameters that it runs for.
#[derive(Default)]
#[must_use = "nothing is written until the statements are run"]
pub struct Statements<'a>(Vec<(&'static str, ParamSets<'a>)>);

impl<'a> Statements<'a> {
    pub(crate) fn add(&mut self, sql: &'static str, sets: ParamSets<'a>) {
        if !sets.is_empty() {
            self.0.push((sql, sets));
        }
    }
}

/// What follows some statements in their transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    Continue,
    /// PostgreSQL commits straight after the statements. So nothing may be running beside them, and
    /// nothing after them may use the transaction or fail.
    Commit,
}

impl Tx {
    /// Runs the statements in their order.
    pub async fn run_all(&self, statements: Statements<'_>, then: Then) -> Result<()> {
        match &self.0 {
            Connection::Postgres(connection) => {
                connection
                    .execute_all(&statements.0, then == Then::Commit)
                    .await
            }
            Connection::Sqlite(connection) => {
                for (sql, sets) in &statements.0 {
                    connection.execute_each(sql, sets)?;
                }
                Ok(())
            }
        }
    }
}
