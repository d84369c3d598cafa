//! Each endpoint's last failed attempt. It has a table of its own, because it could be anywhere in
//! a long history.

use std::collections::BTreeMap;

use tidings_engine::{DeliveryId, EndpointSerial, ErrorCode, routing::EventType};

use crate::{
    Outcome, Record, Result, Tx, Visibility,
    sql::{params, record, single_param_sets},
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
    /// Returns `None` unless the outcome has an attempt that failed.
    fn from_outcome(outcome: &Outcome) -> Option<Self> {
        let attempt = outcome.attempt.as_ref()?;
        let error_code = outcome.error_code?;
        let error = attempt.error.clone()?;

        Some(Self {
            delivery: outcome.delivery.id,
            event_type: outcome.delivery.event_type.clone(),
            error_code,
            response_code: attempt.response_code,
            error,
        })
    }
}

impl Tx {
    /// Stores the last failed attempt that each endpoint has among `outcomes`.
    pub(super) async fn record_last_failures(&self, outcomes: &[Outcome]) -> Result<()> {
        let mut last_failures = BTreeMap::new();
        for outcome in outcomes {
            if let Some(failure) = Failure::from_outcome(outcome) {
                last_failures.insert(outcome.delivery.endpoint, failure);
            }
        }

        // An endpoint that has been erased has no row of `health`, so it gets no row here either.
        let sql = "INSERT INTO failures
                       (delivery, event_type, error_code, response_code, error, endpoint)
                   SELECT ?1, ?2, ?3, ?4, ?5, endpoint FROM health WHERE endpoint = ?6
                   ON CONFLICT (endpoint) DO UPDATE
                   SET delivery = excluded.delivery, event_type = excluded.event_type,
                       error_code = excluded.error_code, response_code = excluded.response_code,
                       error = excluded.error";
        let rows = last_failures
            .iter()
            .map(|(endpoint, failure)| failure.values_and(params![*endpoint]))
            .collect();
        self.execute_each(sql, rows).await?;
        Ok(())
    }

    pub async fn last_failures(
        &self,
        endpoints: &[EndpointSerial],
        visibility: Visibility,
    ) -> Result<Vec<Option<Failure>>> {
        let sql = format!(
            "SELECT {} FROM failures WHERE endpoint = ?1",
            Failure::select_list()
        );
        let mut failures: Vec<Option<Failure>> = self
            .query_optional_each(&sql, single_param_sets(endpoints))
            .await?;
        for failure in &mut failures {
            failure.take_if(|failure| !visibility.allows(&failure.event_type));
        }
        Ok(failures)
    }
}
