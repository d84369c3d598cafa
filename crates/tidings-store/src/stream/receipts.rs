//! The deliveries that workers' receipts name, and the correction of an attempt whose receipt has come late.

use std::sync::LazyLock;

use tidings_engine::{
    DeliveryId, EndpointSerial, ErrorCode, Time,
    pull::{DeliveryState, Receipt},
};

use crate::{Delivery, Record, RequeueState, Result, Tx, sql::params};

/// Takes an endpoint, a sequence, an attempt's number, its error and the time of its end.
const CORRECT_ATTEMPT: &str = "UPDATE attempts SET error = ?4,
    duration_ms = CASE WHEN ?5 - started_at BETWEEN 0 AND 4294967295 THEN ?5 - started_at ELSE duration_ms END
    WHERE endpoint = ?1 AND sequence = ?2 AND number = ?3";

/// What the store has of a delivery that has been handed out.
pub enum ReceiptedDelivery {
    Waiting(Delivery, RequeueState),
    Ended {
        id: DeliveryId,
        attempt_count: u32,
        error_code: Option<ErrorCode>,
    },
    Gone,
}

impl ReceiptedDelivery {
    /// Returns the state of the delivery with this id, which is gone if the sequence has another.
    pub fn state(&self, wanted: DeliveryId) -> DeliveryState {
        match *self {
            Self::Waiting(ref delivery, requeue_state) if delivery.id == wanted => {
                DeliveryState::Waiting {
                    attempt_count: delivery.attempt_count,
                    ticket: requeue_state.ticket,
                    error_code: delivery.error_code,
                }
            }
            Self::Ended {
                id,
                attempt_count,
                error_code,
            } if id == wanted => DeliveryState::Ended {
                attempt_count,
                error_code,
            },
            _ => DeliveryState::Gone,
        }
    }
}

impl Tx {
    /// Returns the endpoint's delivery at each sequence. One that waits in an earlier epoch than
    /// `epoch` has been given up, and counts as gone.
    pub async fn receipted_deliveries(
        &self,
        endpoint: EndpointSerial,
        epoch: i64,
        sequences: &[i64],
    ) -> Result<Vec<ReceiptedDelivery>> {
        static SELECT_WAITING: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {}, {} FROM waiting WHERE endpoint = ?1 AND sequence = ?2 AND epoch + 0 = ?3",
                Delivery::select_list(),
                RequeueState::select_list()
            )
        });

        let keys = sequences
            .iter()
            .map(|sequence| params![endpoint, *sequence, epoch].to_vec())
            .collect();
        let waiting: Vec<Option<(Delivery, RequeueState)>> =
            self.query_optional_each(&SELECT_WAITING, keys).await?;

        let sql = self.ended_and_unfiled(|table| {
            format!("SELECT id, attempt_count, error_code FROM {table} WHERE endpoint = ?1 AND sequence = ?2")
        });
        let other_keys = sequences
            .iter()
            .zip(&waiting)
            .filter(|(_, waiting)| waiting.is_none())
            .map(|(sequence, _)| params![endpoint, *sequence].to_vec())
            .collect();
        let mut ended = self
            .query_optional_each(&sql, other_keys)
            .await?
            .into_iter();

        let deliveries = waiting.into_iter().map(|waiting| match waiting {
            Some((delivery, requeue_state)) => ReceiptedDelivery::Waiting(delivery, requeue_state),
            None => match ended.next().flatten() {
                Some((id, attempt_count, error_code)) => ReceiptedDelivery::Ended {
                    id,
                    attempt_count,
                    error_code,
                },
                None => ReceiptedDelivery::Gone,
            },
        });
        Ok(deliveries.collect())
    }

    /// Rewrites how each delivery's last attempt has ended, from the delivery's `last_error`.
    pub async fn correct_last_attempts(
        &self,
        deliveries: &[&Delivery],
        ended_at: Time,
    ) -> Result<()> {
        let sets = deliveries
            .iter()
            .map(|delivery| {
                params![
                    delivery.endpoint,
                    delivery.sequence,
                    delivery.attempt_count,
                    delivery.last_error,
                    ended_at
                ]
                .to_vec()
            })
            .collect();
        self.execute_each(CORRECT_ATTEMPT, sets).await?;
        Ok(())
    }

    /// Makes a success of a delivery that was exhausted when the receipt's lease ran out.
    pub async fn acknowledge_exhausted(
        &self,
        endpoint: EndpointSerial,
        receipt: Receipt,
        now: Time,
    ) -> Result<()> {
        let sequence = receipt.sequence();
        let sql = "UPDATE ended SET error_code = NULL, last_error = NULL WHERE endpoint = ?1 AND sequence = ?2";
        self.execute(sql, params![endpoint, sequence]).await?;

        let no_error: Option<String> = None;
        self.execute(
            CORRECT_ATTEMPT,
            params![endpoint, sequence, receipt.attempt, no_error, now],
        )
        .await?;
        Ok(())
    }
}
