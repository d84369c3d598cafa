//! Recording how attempts ended.

use std::sync::LazyLock;

use tidings_engine::{ErrorCode, Next, Time};

use crate::{
    Delivery, Record, Result, Tx,
    sql::{ToParam, params, record},
};

/// A longer answer would make the history's rows fat, and goes to `attempts`.
const INLINE_RESPONSE_BYTES: usize = 128;

record! {
    pub struct Attempt in "attempts" {
        pub started_at: Time,
        pub duration_ms: u32,
        pub response_code: Option<u16>,
        pub response_body: Option<Vec<u8>>,
        pub error: Option<String>,
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// As it stands after the attempt.
    pub delivery: Delivery,
    /// `None` if it expired before it could be tried.
    pub attempt: Option<Attempt>,
    pub next: Next,
}

impl Tx {
    /// A delivery may have been cut off, expired or deleted while its attempt was in flight. Then the attempt is
    /// still recorded if the delivery is, and a success still counts, but nothing is scheduled.
    pub async fn record(&self, outcomes: &[Outcome]) -> Result<()> {
        for outcome in outcomes {
            let Outcome { delivery, attempt, next } = outcome;
            let inline = attempt.as_ref().filter(|attempt| {
                let short = attempt.response_body.as_ref().map_or(0, Vec::len) <= INLINE_RESPONSE_BYTES;
                short && *next == Next::Success && delivery.attempt_count == 1
            });
            let was_waiting = match *next {
                Next::RetryAt(due) => self.reschedule(delivery, due).await?,
                Next::Success | Next::Exhausted => self.end(delivery, inline).await?,
            };
            let Some(attempt) = attempt else { continue };
            let needs_row = if was_waiting { inline.is_none() } else { self.amend(delivery).await? };
            if needs_row {
                self.insert_attempt(delivery, attempt).await?;
            }
        }
        Ok(())
    }

    async fn reschedule(&self, delivery: &Delivery, due: Time) -> Result<bool> {
        let sql = "UPDATE waiting SET attempt_count = ?3, max_attempts = ?4, response_code = ?5, error_code = ?6,
                   last_error = ?7, due_at = ?8 WHERE endpoint = ?1 AND sequence = ?2";
        let Delivery { endpoint, sequence, attempt_count, max_attempts, response_code, error_code, last_error, .. } =
            delivery;
        let params =
            params![endpoint, sequence, attempt_count, max_attempts, response_code, error_code, last_error, due];
        Ok(self.execute(sql, params).await? == 1)
    }

    async fn end(&self, delivery: &Delivery, inline: Option<&Attempt>) -> Result<bool> {
        static INSERT: LazyLock<String> = LazyLock::new(|| {
            Delivery::insert_into("ended", &["first_started_at", "first_duration_ms", "first_response"])
        });
        let key = params![delivery.endpoint, delivery.sequence];
        if self.execute("DELETE FROM waiting WHERE endpoint = ?1 AND sequence = ?2", key).await? == 0 {
            return Ok(false);
        }
        let first = (inline.map(|a| a.started_at), inline.map(|a| a.duration_ms), inline.map(|a| &a.response_body));
        let mut values = delivery.values();
        values.extend([first.0.to_param(), first.1.to_param(), first.2.to_param()]);
        self.execute(&INSERT, &values).await?;

        if delivery.error_code == Some(ErrorCode::Expired) {
            let sql = "UPDATE ended SET expired_event_id = (SELECT id FROM events
                       WHERE organization = ended.organization AND sequence = ended.sequence)
                       WHERE endpoint = ?1 AND sequence = ?2";
            self.execute(sql, key).await?;
        }
        Ok(true)
    }

    /// Counts an attempt of a delivery that was given up meanwhile.
    async fn amend(&self, delivery: &Delivery) -> Result<bool> {
        let sql = "UPDATE ended SET attempt_count = ?3, response_code = ?4,
                   error_code = CASE WHEN ?5 THEN NULL ELSE error_code END
                   WHERE endpoint = ?1 AND sequence = ?2 AND attempt_count < ?3";
        let Delivery { endpoint, sequence, attempt_count, response_code, error_code, .. } = delivery;
        Ok(self.execute(sql, params![endpoint, sequence, attempt_count, response_code, error_code.is_none()]).await?
            == 1)
    }

    async fn insert_attempt(&self, delivery: &Delivery, attempt: &Attempt) -> Result<()> {
        // Recording is repeated when the result of a commit is unknown.
        static INSERT: LazyLock<String> = LazyLock::new(|| {
            Attempt::insert_into("attempts", &["endpoint", "sequence", "number", "organization"])
                + " ON CONFLICT DO NOTHING"
        });
        let mut values = attempt.values();
        values.extend_from_slice(params![
            delivery.endpoint,
            delivery.sequence,
            delivery.attempt_count,
            delivery.organization
        ]);
        self.execute(&INSERT, &values).await.map(drop)
    }
}
