//! What nodes remember of their clocks, so that a starting node can tell whether its own clock is
//! plausible.

use tidings_engine::Time;

use crate::{Result, Tx, sql::params};

/// Names one of the times that are remembered.
#[derive(Clone, Copy, Debug)]
pub enum ClockMark {
    /// The last time that a node trusted, or that an operator confirmed.
    Trusted,
    /// The last time that a node used, whether or not it trusted that time.
    Latest,
    /// The time just before the last backward jump that may have been a mistake.
    SetBackFrom,
    /// The time just after the last backward jump that may have been a mistake.
    SetBackTo,
}

impl ClockMark {
    fn name(self) -> &'static str {
        match self {
            Self::Trusted => "trusted",
            Self::Latest => "latest",
            Self::SetBackFrom => "set_back_from",
            Self::SetBackTo => "set_back_to",
        }
    }
}

impl Tx {
    pub async fn clock_mark(&self, mark: ClockMark) -> Result<Option<Time>> {
        let sql = "SELECT time FROM clock_marks WHERE name = ?1";
        self.query_optional(sql, params![mark.name()]).await
    }

    pub async fn set_clock_mark(&self, mark: ClockMark, time: Time) -> Result<()> {
        let sql = "INSERT INTO clock_marks (name, time) VALUES (?1, ?2)
                   ON CONFLICT (name) DO UPDATE SET time = ?2";
        self.execute(sql, params![mark.name(), time]).await?;
        Ok(())
    }

    pub async fn clear_clock_mark(&self, mark: ClockMark) -> Result<()> {
        let sql = "DELETE FROM clock_marks WHERE name = ?1";
        self.execute(sql, params![mark.name()]).await?;
        Ok(())
    }

    /// Returns the database server's time, or `None` on SQLite, which has no clock of its own.
    pub async fn database_time(&self) -> Result<Option<Time>> {
        if !self.is_shared() {
            return Ok(None);
        }

        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint";
        self.query_optional(sql, &[]).await
    }
}
