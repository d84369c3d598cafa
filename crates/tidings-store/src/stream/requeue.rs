//! Making deliveries wait again, for a resend or a replay.
//!
//! Like outcomes, this is for the partition's holder alone. The endpoint must have no cutoff left
//! to sweep.

use std::{ops::RangeInclusive, sync::LazyLock};

use tidings_engine::{EndpointSerial, Include, OrganizationSerial, Partitions, Time};

use crate::{
    Delivery, Record, Result, Tx,
    sql::{IN_PARTITIONS, NOT_SYSTEM, Param, params},
};

/// What holds for all that one transaction queues.
pub struct Requeue {
    pub endpoint: EndpointSerial,
    pub epoch: i64,
    pub is_ordered: bool,
    /// For their [`Turn`](crate::Turn). It must be new.
    pub ticket: i64,
    pub now: Time,
    /// Events accepted until then are left alone, since retention may be removing them.
    pub horizon: Time,
}

/// Rows of `ended`, by the parameters of [`Requeue::chosen`].
static CHOSEN: LazyLock<String> = LazyLock::new(|| {
    format!(
        "endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND created_at > ?4 AND expired_event_id IS NULL
         AND (error_code IS NULL AND ?5 OR error_code IS NOT NULL AND ?6) AND (?7 OR {NOT_SYSTEM})"
    )
});

impl Requeue {
    fn chosen(
        &self,
        sequences: &RangeInclusive<i64>,
        include: &[Include],
        with_system: bool,
    ) -> Vec<Param<'static>> {
        let bounds = [
            self.endpoint.0,
            *sequences.start(),
            *sequences.end(),
            self.horizon.0,
        ]
        .map(Param::Integer);
        let kinds =
            [Include::Success, Include::Exhausted].map(|kind| Param::Bool(include.contains(&kind)));
        [&bounds[..], &kinds, &[Param::Bool(with_system)]].concat()
    }
}

impl Tx {
    /// Any node may ask. Asking again before the holder has come to it adds nothing.
    pub async fn ask_for_resend(&self, delivery: &Delivery) -> Result<()> {
        let sql = "INSERT INTO resends (endpoint, sequence, organization) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        self.execute(
            sql,
            params![delivery.endpoint, delivery.sequence, delivery.organization],
        )
        .await
        .map(drop)
    }

    pub async fn endpoints_with_resends(
        &self,
        partitions: Partitions,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial)>> {
        let sql =
            format!("SELECT DISTINCT organization, endpoint FROM resends WHERE {IN_PARTITIONS}");
        self.all(&sql, params![partitions]).await
    }

    /// The first `limit` sequences that were asked for.
    pub async fn resends(&self, endpoint: EndpointSerial, limit: usize) -> Result<Vec<i64>> {
        let sql = "SELECT sequence FROM resends WHERE endpoint = ?1 ORDER BY sequence LIMIT ?2";
        self.all(sql, params![endpoint, limit]).await
    }

    pub async fn forget_resend(&self, endpoint: EndpointSerial, sequence: i64) -> Result<()> {
        let sql = "DELETE FROM resends WHERE endpoint = ?1 AND sequence = ?2";
        self.execute(sql, params![endpoint, sequence])
            .await
            .map(drop)
    }

    /// Makes it due now. One that is waiting keeps its schedule, and moves to the track of resends.
    /// The first of an ordered track stays where it is, since the others must go on waiting for it.
    pub async fn resend(&self, to: &Requeue, sequence: i64) -> Result<()> {
        let sql = "UPDATE waiting SET ticket = ?3, due_at = ?4, retry_delay = 0,
                   uncounted = uncounted + CASE WHEN due_at > ?4 AND attempt_count > uncounted THEN 1 ELSE 0 END,
                   aside = aside OR NOT ?5 OR EXISTS (SELECT 1 FROM waiting AS earlier
                       WHERE earlier.endpoint = ?1 AND earlier.sequence < ?2 AND NOT earlier.aside),
                   replayed = replayed AND ?5 AND NOT EXISTS (SELECT 1 FROM waiting AS earlier
                       WHERE earlier.endpoint = ?1 AND earlier.sequence < ?2 AND earlier.replayed)
                   WHERE endpoint = ?1 AND sequence = ?2";
        if self
            .execute(
                sql,
                params![to.endpoint, sequence, to.ticket, to.now, to.is_ordered],
            )
            .await?
            == 0
        {
            let chosen = to.chosen(&(sequence..=sequence), Include::ALL, true);
            self.queue_ended(to, &chosen, true).await?;
            let sql = "UPDATE ended SET first_started_at = NULL, first_duration_ms = NULL, first_response = NULL";
            self.execute(&format!("{sql} WHERE {}", *CHOSEN), &chosen)
                .await?;
        }
        Ok(())
    }

    /// Gives deliveries that have ended a fresh schedule. Returns how many.
    pub async fn reopen(
        &self,
        to: &Requeue,
        sequences: &RangeInclusive<i64>,
        include: &[Include],
        with_system: bool,
    ) -> Result<usize> {
        let chosen = to.chosen(sequences, include, with_system);
        let sql = format!(
            "DELETE FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND extra
             AND (SELECT 1 FROM ended WHERE {} AND sequence = waiting.sequence) IS NOT NULL",
            *CHOSEN
        );
        self.execute(&sql, &chosen).await?;
        self.queue_ended(to, &chosen, false).await?;
        self.execute(&format!("DELETE FROM ended WHERE {}", *CHOSEN), &chosen)
            .await
    }

    /// For an extra attempt, or as pending. A first attempt moves out of its delivery's row.
    async fn queue_ended(&self, to: &Requeue, chosen: &[Param<'_>], is_extra: bool) -> Result<()> {
        let sql = format!(
            "INSERT INTO attempts (endpoint, sequence, number, organization, started_at, duration_ms, response_code, response_body)
             SELECT endpoint, sequence, 1, organization, first_started_at, first_duration_ms, response_code, first_response
             FROM ended WHERE {} AND first_started_at IS NOT NULL", *CHOSEN
        );
        self.execute(&sql, chosen).await?;
        let kept = "endpoint, sequence, organization, id, event_type, format, created_at, attempt_count, max_attempts";
        let state = if is_extra {
            "response_code, error_code, last_error"
        } else {
            "NULL, NULL, NULL"
        };
        let sql = format!(
            "INSERT INTO waiting ({kept}, response_code, error_code, last_error, uncounted, aside,
                                  epoch, ticket, extra, replayed, due_at)
             SELECT {kept}, {state}, attempt_count, TRUE, ?8, ?9, ?10, ?11, ?12 FROM ended WHERE {}",
            *CHOSEN
        );
        let is_replayed = !is_extra;
        let params = [
            chosen,
            params![to.epoch, to.ticket, is_extra, is_replayed, to.now],
        ]
        .concat();
        self.execute(&sql, &params).await.map(drop)
    }

    /// For events that the endpoint has no delivery of. Returns how many.
    pub async fn add_missing(&self, to: &Requeue, deliveries: &[Delivery]) -> Result<usize> {
        let sql = Delivery::insert_into("waiting", &["aside", "replayed", "epoch", "due_at"]);
        let turn = params![true, true, to.epoch, to.now];
        let kept = deliveries
            .iter()
            .filter(|delivery| delivery.created_at > to.horizon);
        Ok(self
            .execute_each(
                &sql,
                kept.map(|delivery| delivery.values_and(turn)).collect(),
            )
            .await?
            .len())
    }

    /// Whether `count` deliveries that were queued so are waiting.
    pub async fn has_aside(
        &self,
        endpoint: EndpointSerial,
        epoch: i64,
        count: usize,
    ) -> Result<bool> {
        let sql = "SELECT sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2 AND aside = TRUE
                   ORDER BY due_at LIMIT 1 OFFSET ?3";
        Ok(self
            .one::<i64>(sql, params![endpoint, epoch, count - 1])
            .await?
            .is_some())
    }
}
