//! Recording how attempts ended.

use std::sync::LazyLock;

use tidings_engine::{ErrorCode, Next, Time, health::Observation};

use crate::{
    Delivery, Record, Result, Turn, Tx,
    sql::{Param, params, record, together},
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
    /// Of the attempt. The delivery does not take that of a resend which failed after a success.
    pub error_code: Option<ErrorCode>,
    pub next: Next,
    /// As it was read.
    pub turn: Turn,
    /// Of the attempt.
    pub observation: Option<Observation>,
}

pub struct Recorded<'a> {
    /// An endpoint is now due to be deactivated.
    pub condemns: bool,
    /// Those with which a waiting delivery became exhausted.
    pub exhausted: Vec<&'a Outcome>,
}

impl Outcome {
    /// The attempt, if the delivery's own row is to keep it.
    fn inline(&self) -> Option<&Attempt> {
        let is_short = |attempt: &&Attempt| {
            attempt.response_body.as_ref().map_or(0, Vec::len) <= INLINE_RESPONSE_BYTES
        };
        self.attempt
            .as_ref()
            .filter(is_short)
            .filter(|_| self.next == Next::Success && self.delivery.attempt_count == 1)
    }
}

fn key(outcome: &Outcome) -> Vec<Param<'_>> {
    params![outcome.delivery.endpoint, outcome.delivery.sequence].to_vec()
}

/// Those whose flag is set, and the others.
fn part(outcomes: Vec<&Outcome>, flags: Vec<bool>) -> (Vec<&Outcome>, Vec<&Outcome>) {
    let mut flags = flags.into_iter();
    outcomes
        .into_iter()
        .partition(|_| flags.next() == Some(true))
}

impl Tx {
    pub async fn record<'a>(&self, outcomes: &'a [Outcome]) -> Result<Recorded<'a>> {
        let health = together(self.observe(outcomes), self.note_failures(outcomes));
        let ((condemns, ()), exhausted) = together(health, self.apply(outcomes)).await?;
        Ok(Recorded {
            condemns,
            exhausted,
        })
    }

    /// A delivery may have been cut off, expired, deleted or queued anew while its attempt was in
    /// flight. Then the attempt is still recorded if the delivery is, and a success still counts,
    /// but nothing is scheduled.
    async fn apply<'a>(&self, outcomes: &'a [Outcome]) -> Result<Vec<&'a Outcome>> {
        let (retried, ending) = outcomes
            .iter()
            .partition(|outcome| matches!(outcome.next, Next::RetryAt(_)));
        let (mut attempted, mut given_up) = self.reschedule(retried).await?;
        let (ended, gone) = self.end(ending).await?;
        given_up.extend(gone);
        let exhausted = ended
            .iter()
            .copied()
            .filter(|outcome| outcome.next == Next::Exhausted)
            .collect();
        attempted.extend(
            ended
                .into_iter()
                .filter(|outcome| outcome.inline().is_none()),
        );
        if !given_up.is_empty() {
            let amended = self.amend(given_up).await?;
            self.keep_successes(&amended).await?;
            attempted.extend(amended);
        }
        self.insert_attempts(&attempted).await.map(|()| exhausted)
    }

    /// Returns those that were waiting, and the others. So does the next.
    async fn reschedule<'a>(
        &self,
        outcomes: Vec<&'a Outcome>,
    ) -> Result<(Vec<&'a Outcome>, Vec<&'a Outcome>)> {
        let sql = "UPDATE waiting SET attempt_count = ?3, max_attempts = ?4, response_code = ?5, error_code = ?6,
                   last_error = ?7, due_at = ?8, retry_delay = ?10
                   WHERE endpoint = ?1 AND sequence = ?2 AND ticket = ?9";
        let mut sets = Vec::new();
        for outcome in &outcomes {
            let Outcome {
                delivery: it,
                next: Next::RetryAt(due),
                ..
            } = outcome
            else {
                continue;
            };
            let state = params![
                it.attempt_count,
                it.max_attempts,
                it.response_code,
                it.error_code,
                it.last_error,
                *due
            ];
            let ended_at = outcome
                .attempt
                .as_ref()
                .map_or(due.0, |it| it.started_at.0 + i64::from(it.duration_ms));
            let delay = [Param::Integer(due.0 - ended_at)];
            sets.push(
                [
                    &key(outcome)[..],
                    state,
                    params![outcome.turn.ticket],
                    &delay,
                ]
                .concat(),
            );
        }
        Ok(part(outcomes, self.execute_each(sql, sets).await?))
    }

    async fn end<'a>(
        &self,
        outcomes: Vec<&'a Outcome>,
    ) -> Result<(Vec<&'a Outcome>, Vec<&'a Outcome>)> {
        static INSERT: LazyLock<String> = LazyLock::new(|| {
            Delivery::insert_into(
                "ended",
                &["first_started_at", "first_duration_ms", "first_response"],
            )
        });
        let sql = "DELETE FROM waiting WHERE endpoint = ?1 AND sequence = ?2 AND ticket = ?3";
        let keys = outcomes
            .iter()
            .map(|it| params![it.delivery.endpoint, it.delivery.sequence, it.turn.ticket].to_vec());
        let were_waiting = self.execute_each(sql, keys.collect()).await?;
        // An extra attempt's delivery has never left the history.
        let moves = outcomes
            .iter()
            .zip(were_waiting)
            .map(|(it, was_waiting)| was_waiting && !it.turn.extra)
            .collect();
        let ((ended, gone), mut rows, mut expired) =
            (part(outcomes, moves), Vec::new(), Vec::new());
        for outcome in &ended {
            rows.push(match outcome.inline() {
                Some(first) => outcome.delivery.values_and(params![
                    first.started_at,
                    first.duration_ms,
                    first.response_body
                ]),
                None => outcome
                    .delivery
                    .values_and(&[Param::Null, Param::Null, Param::Null]),
            });
            expired.extend(
                (outcome.delivery.error_code == Some(ErrorCode::Expired)).then(|| key(outcome)),
            );
        }
        self.execute_each(&INSERT, rows).await?;

        let sql = "UPDATE ended SET expired_event_id = (SELECT id FROM events
                   WHERE organization = ended.organization AND sequence = ended.sequence)
                   WHERE endpoint = ?1 AND sequence = ?2";
        self.execute_each(sql, expired).await?;
        Ok((ended, gone))
    }

    /// Counts attempts that do not decide what becomes of their delivery. Returns those that it
    /// counted.
    async fn amend<'a>(&self, mut outcomes: Vec<&'a Outcome>) -> Result<Vec<&'a Outcome>> {
        const COUNT: &str = "attempt_count = ?3, response_code = ?4,
            max_attempts = CASE WHEN max_attempts < ?3 THEN ?3 ELSE max_attempts END,
            error_code = CASE WHEN ?7 THEN ?5 ELSE error_code END, last_error = CASE WHEN ?7 THEN ?6 ELSE last_error END
            WHERE endpoint = ?1 AND sequence = ?2 AND attempt_count < ?3";
        outcomes.retain(|outcome| outcome.attempt.is_some());
        let mut sets = Vec::new();
        for outcome @ Outcome {
            delivery: it, turn, ..
        } in &outcomes
        {
            let state = params![
                it.attempt_count,
                it.response_code,
                it.error_code,
                it.last_error
            ];
            // Why a delivery was given up says more than how its last attempt failed.
            let replaces_error = [Param::Bool(turn.extra || it.error_code.is_none())];
            sets.push([&key(outcome)[..], state, &replaces_error].concat());
        }
        let ended = self
            .execute_each(&format!("UPDATE ended SET {COUNT}"), sets.clone())
            .await?;
        let waiting = self
            .execute_each(
                &format!("UPDATE waiting SET uncounted = uncounted + 1, {COUNT}"),
                sets,
            )
            .await?;
        Ok(part(
            outcomes,
            ended
                .into_iter()
                .zip(waiting)
                .map(|(ended, waiting)| ended || waiting)
                .collect(),
        )
        .0)
    }

    /// A delivery that was queued anew during an attempt which succeeded has ended, and what waits
    /// is an extra attempt.
    async fn keep_successes(&self, amended: &[&Outcome]) -> Result<()> {
        const QUEUED: &str = "endpoint = ?1 AND sequence = ?2 AND NOT extra";
        let succeeded = amended
            .iter()
            .copied()
            .filter(|it| it.next == Next::Success && !it.turn.extra);
        let (keys, columns): (Vec<_>, _) =
            (succeeded.map(key).collect(), Delivery::COLUMNS.join(", "));
        let sql =
            format!("INSERT INTO ended ({columns}) SELECT {columns} FROM waiting WHERE {QUEUED}");
        self.execute_each(&sql, keys.clone()).await?;
        let sql = format!(
            "UPDATE waiting SET extra = TRUE, aside = TRUE, replayed = FALSE WHERE {QUEUED}"
        );
        self.execute_each(&sql, keys).await.map(drop)
    }

    async fn insert_attempts(&self, outcomes: &[&Outcome]) -> Result<()> {
        // Recording is repeated when the result of a commit is unknown.
        static INSERT: LazyLock<String> = LazyLock::new(|| {
            Attempt::insert_into(
                "attempts",
                &["endpoint", "sequence", "number", "organization"],
            ) + " ON CONFLICT DO NOTHING"
        });
        let mut rows = Vec::new();
        for Outcome {
            delivery: it,
            attempt,
            ..
        } in outcomes
        {
            let place = params![it.endpoint, it.sequence, it.attempt_count, it.organization];
            rows.extend(attempt.as_ref().map(|attempt| attempt.values_and(place)));
        }
        self.execute_each(&INSERT, rows).await.map(drop)
    }
}
