//! Each endpoint's last failed attempt, which could be anywhere in a long history.

use std::collections::BTreeMap;

use tidings_engine::{DeliveryId, EndpointSerial, ErrorCode, routing::EventType};

use crate::{
    Outcome, Record, Result, Tx,
    sql::{each_alone, params, record},
};

record! {
    pub struct Failure in "failures" {
        pub delivery: DeliveryId,
        pub event_type: EventType,
        pub error_code: ErrorCode,
        pub response_code: Option<u16>,
        pub error: String,
    }
}

impl Failure {
    fn of(outcome: &Outcome) -> Option<Self> {
        let (attempt, error_code) = (outcome.attempt.as_ref()?, outcome.error_code?);
        Some(Self {
            delivery: outcome.delivery.id,
            event_type: outcome.delivery.event_type.clone(),
            error_code,
            response_code: attempt.response_code,
            error: attempt.error.clone()?,
        })
    }
}

impl Tx {
    /// An endpoint that has been erased has no `health`, and gets no row here either.
    pub(super) async fn note_failures(&self, outcomes: &[Outcome]) -> Result<()> {
        let failed = outcomes
            .iter()
            .filter_map(|outcome| Some((outcome.delivery.endpoint, Failure::of(outcome)?)));
        let last: BTreeMap<_, _> = failed.collect();
        let sql = "INSERT INTO failures (delivery, event_type, error_code, response_code, error, endpoint)
                   SELECT ?1, ?2, ?3, ?4, ?5, endpoint FROM health WHERE endpoint = ?6 ON CONFLICT (endpoint) DO UPDATE
                   SET delivery = excluded.delivery, event_type = excluded.event_type, error_code = excluded.error_code,
                       response_code = excluded.response_code, error = excluded.error";
        let rows = last
            .iter()
            .map(|(endpoint, failure)| failure.values_and(params![*endpoint]));
        self.execute_each(sql, rows.collect()).await.map(drop)
    }

    pub async fn last_failures(
        &self,
        endpoints: &[EndpointSerial],
    ) -> Result<Vec<Option<Failure>>> {
        let sql = format!(
            "SELECT {} FROM failures WHERE endpoint = ?1",
            Failure::select_list()
        );
        self.one_each(&sql, each_alone(endpoints)).await
    }
}
