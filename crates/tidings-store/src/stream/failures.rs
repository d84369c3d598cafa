//! Each endpoint's last failed attempt. It has a table of its own, because it could be anywhere in
//! a long history.

use super::REJECTED_MESSAGE;
use std::collections::BTreeMap;

use tidings_engine::{DeliveryId, EndpointSerial, ErrorCode, routing::EventType};

use crate::{
    DeliveryVisibility, Outcome, Record, Result, Tx,
    sql::{params, record, single_param_sets},
};

record! {
    pub struct Failure in "failures" {
        pub delivery: DeliveryId,
        pub event_type: EventType,
        pub error_code: ErrorCode,
        pub response_code: Option<u16>,
        pub error: String,
        /// The endpoint's generation when the attempt began. Format version 3 did not store it.
        pub generation: Option<i64>,
    }
}

impl Failure {
    /// Returns `None` unless the outcome has an attempt that failed.
    fn from_outcome(outcome: &Outcome) -> Option<Self> {
        let attempt = outcome.attempt.as_ref()?;
        let error_code = outcome.error_code?;
        // The last failure is quoted in events and in mail, where a worker's own words do not belong.
        let error = match error_code {
            ErrorCode::Rejected => REJECTED_MESSAGE.into(),
            _ => attempt.error.clone()?,
        };

        Some(Self {
            delivery: outcome.delivery.id,
            event_type: outcome.delivery.event_type.clone(),
            error_code,
            response_code: attempt.response_code,
            error,
            generation: attempt.generation,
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
                       (delivery, event_type, error_code, response_code, error, generation,
                        endpoint)
                   SELECT ?1, ?2, ?3, ?4, ?5, ?6, endpoint FROM health WHERE endpoint = ?7
                   ON CONFLICT (endpoint) DO UPDATE
                   SET delivery = excluded.delivery, event_type = excluded.event_type,
                       error_code = excluded.error_code, response_code = excluded.response_code,
                       error = excluded.error, generation = excluded.generation";
        let rows = last_failures
            .iter()
            .map(|(endpoint, failure)| failure.values_and(params![*endpoint]))
            .collect();
        self.execute_each(sql, rows).await?;
        Ok(())
    }

    /// Returns each endpoint's last failure, unless an attempt has succeeded since. A new generation
    /// alone does not take the failure away, because it shows nothing of the receiver.
    pub async fn last_failures(
        &self,
        endpoints: &[EndpointSerial],
        visibility: DeliveryVisibility,
    ) -> Result<Vec<Option<Failure>>> {
        let sql = format!(
            "SELECT {} FROM failures WHERE endpoint = ?1
             AND (SELECT failing_since FROM health WHERE health.endpoint = ?1) IS NOT NULL",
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
