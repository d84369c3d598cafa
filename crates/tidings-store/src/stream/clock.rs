//! What nodes remember of their clocks, so that one which starts can tell whether its own is
//! plausible.

use tidings_engine::Time;

use crate::{Result, Tx, sql::params};

#[derive(Clone, Copy, Debug)]
pub enum ClockMark {
    /// The last time that a node trusted, or that an operator confirmed.
    Trusted,
    /// The last time that a node went by, trusted or not.
    Latest,
    /// The two ends of the last step back that may have been a mistake.
    SetBackFrom,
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
        self.one(
            "SELECT time FROM clock_marks WHERE name = ?1",
            params![mark.name()],
        )
        .await
    }

    pub async fn set_clock_mark(&self, mark: ClockMark, time: Time) -> Result<()> {
        let sql = "INSERT INTO clock_marks (name, time) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET time = ?2";
        self.execute(sql, params![mark.name(), time]).await?;
        Ok(())
    }

    pub async fn clear_clock_mark(&self, mark: ClockMark) -> Result<()> {
        self.execute(
            "DELETE FROM clock_marks WHERE name = ?1",
            params![mark.name()],
        )
        .await?;
        Ok(())
    }

    /// `None` on SQLite, which has no clock of its own.
    pub async fn database_time(&self) -> Result<Option<Time>> {
        if !self.is_shared() {
            return Ok(None);
        }
        self.one(
            "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint",
            &[],
        )
        .await
    }
}
