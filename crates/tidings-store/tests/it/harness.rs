//! A store with one organization, whose every event goes to its one endpoint. Times in these tests
//! are plain milliseconds.

use std::{sync::Arc, time::Duration};
use tidings_engine::EndpointType;
use tidings_store::WaitingDelivery;

use tempfile::TempDir;
use tidings_core::envelope;
use tidings_engine::{
    DeliveryId, DeliveryStatus, ErrorCode, NextStep, OrganizationSerial, Partitions, Time,
    scheduler::{Refill, Track},
};
use tidings_store::{DeliveryVisibility, Then, *};
use tidings_testbed::Database;

pub struct Harness {
    pub store: Store,
    pub organization: OrganizationSerial,
    pub endpoint: Stored<Endpoint>,
    // These two are kept because dropping them deletes the store's data.
    _directory: TempDir,
    _database: Option<Database>,
}

impl Harness {
    /// Uses PostgreSQL if the suite is set to run on it, and SQLite otherwise.
    pub async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::for_suite().unwrap();
        let store = match &database {
            Some(database) => connect(database).await,
            None => Store::open(&directory.path().join("test.db")).unwrap(),
        };

        let endpoint = store
            .write(async |tx| create_organization_and_endpoint(&tx).await)
            .await
            .unwrap();
        Self {
            store,
            organization: endpoint.organization,
            endpoint,
            _directory: directory,
            _database: database,
        }
    }

    /// Runs a write transaction that must succeed.
    pub async fn write<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> T
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.store.write(work).await.unwrap()
    }

    /// Runs a read transaction that must succeed.
    pub async fn read<T: Send + 'static, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> T
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.store.read(work).await.unwrap()
    }

    /// Appends `count` events that are accepted and due at `time`, and returns their deliveries.
    pub async fn publish(&self, count: i64, time: i64) -> Vec<Delivery> {
        let endpoint = self.endpoint.clone();
        self.write(async move |tx| {
            let stream = tx.stream(endpoint.organization).await?.unwrap();
            let first = stream.sequence + 1;
            let events: Vec<_> = (first..first + count)
                .map(|sequence| event_with_delivery(&endpoint, sequence, Time(time)))
                .collect();
            let statements = tx.begin_append(&[(&stream, &events)], Time(time)).await?;
            tx.run_all(statements, Then::Commit).await?;

            let deliveries = events
                .iter()
                .map(|event| event.deliveries[0].delivery.clone())
                .collect();
            Ok(deliveries)
        })
        .await
    }

    pub async fn publish_one(&self, time: i64) -> Delivery {
        self.publish(1, time).await.remove(0)
    }

    /// Records an attempt of a delivery as it was first queued. The receiver responded with 204 if
    /// `next` is a success, and with 500 otherwise.
    pub async fn record_attempt(&self, delivery: &Delivery, next: NextStep) {
        self.record_requeued_attempt(delivery, RequeueState::default(), next)
            .await;
    }

    /// Like [`Harness::record_attempt`], for a delivery that a resend or a replay has queued as
    /// `queued_as`.
    pub async fn record_requeued_attempt(
        &self,
        delivery: &Delivery,
        queued_as: RequeueState,
        next: NextStep,
    ) {
        let (response_code, error_code) = if next == NextStep::Success {
            (Some(204), None)
        } else {
            (Some(500), Some(ErrorCode::HttpStatus))
        };
        let delivery = Delivery {
            attempt_count: delivery.attempt_count + 1,
            response_code,
            error_code,
            ..delivery.clone()
        };
        let attempt = Attempt {
            started_at: Time(1),
            duration_ms: 1,
            response_code,
            response_body: Some(Vec::new()),
            error: None,
            generation: Some(0),
        };
        let outcome = Outcome {
            error_code,
            delivery,
            attempt: Some(attempt),
            next,
            requeue_state: queued_as,
            observation: None,
            batch: None,
            spent_rate: None,
        };

        self.write(async move |tx| {
            tx.record_outcomes(&[outcome]).await?;
            Ok(())
        })
        .await;
    }

    /// Gives up the endpoint's backlog, and reads the endpoint again to get its new epoch.
    pub async fn cut_off(&mut self, reason: ErrorCode) {
        let organization = self.organization;
        let id = self.endpoint.id.clone();
        let cut_off = async move |tx: Tx| {
            tx.cut_off(organization, None, reason, 1).await?;
            tx.endpoint(organization, &id).await
        };
        self.endpoint = self.write(cut_off).await.unwrap();
    }

    /// Sweeps up to `limit` deliveries that were cut off. Returns whether there was anything to do.
    pub async fn sweep_cutoff(&self, limit: usize) -> bool {
        self.write(async move |tx| tx.sweep_cutoff(Partitions::ALL, limit).await)
            .await
    }

    /// Returns the endpoint's deliveries, newest first.
    pub async fn history(&self, filter: DeliveryFilter) -> Vec<DeliveryRecord> {
        let endpoint = self.endpoint.clone();
        let first_page = PageRequest::first(200);
        let page = self
            .read(async move |tx| tx.deliveries(&endpoint, &filter, first_page).await)
            .await;
        page.items
    }

    /// Returns a delivery's status, its error code, and the number of its stored attempts.
    pub async fn state(
        &self,
        delivery: &Delivery,
    ) -> Option<(DeliveryStatus, Option<ErrorCode>, usize)> {
        let endpoint = self.endpoint.clone();
        let id = delivery.id;
        let record = self
            .read(async move |tx| tx.delivery(&endpoint, id, DeliveryVisibility::ALL).await)
            .await?;

        let stored = record.delivery.clone();
        let attempts = self.read(async move |tx| tx.attempts(&stored).await).await;
        Some((record.status, record.delivery.error_code, attempts.len()))
    }

    /// Returns a request for everything on the live track that is due at `now`.
    pub fn refill(&self, now: i64) -> Refill {
        Refill {
            organization: self.organization,
            endpoint: self.endpoint.serial(),
            track: Track::Live,
            is_in_order: false,
            order_by: None,
            keeps_batches: false,
            retention: Default::default(),
            now: Time(now),
            max_sequence: i64::MAX,
            skip: Default::default(),
            max_items: 100,
            max_bytes: usize::MAX,
        }
    }

    /// Returns the sequences that a refill reads, and the time at which the next delivery is due.
    pub async fn due(&self, refill: Refill) -> (Vec<i64>, Option<i64>) {
        let epoch = self.endpoint.epoch;
        let due = self
            .read(async move |tx| tx.due_deliveries(&refill, epoch).await)
            .await;

        let mut sequences = Vec::new();
        for WaitingDelivery {
            delivery, event, ..
        } in &due.deliveries
        {
            assert_eq!(delivery.sequence, event.sequence);
            sequences.push(delivery.sequence);
        }
        (sequences, due.next_due.map(|time| time.0))
    }

    /// Like [`Harness::due`], for everything on the live track that is due at `now`.
    pub async fn due_at(&self, now: i64) -> (Vec<i64>, Option<i64>) {
        self.due(self.refill(now)).await
    }

    /// Moves every reader to the stream's head, so that retention need not wait for any.
    pub async fn catch_up_readers(&self) {
        let organization = self.organization;
        let unread = self
            .read(async move |tx| {
                tx.next_reader_batches(Reader::Search, &[organization])
                    .await
            })
            .await;

        for ReaderBatch { after, head, .. } in unread {
            let indexed = IndexBatch::new(organization, after, head, &[]);
            self.store.add_to_index(vec![indexed]).await.unwrap();

            let at_head = |reader| ReaderPosition {
                organization,
                reader,
                sequence: head,
                seal: None,
            };
            let positions = [Reader::Inbox, Reader::Audit].map(at_head);
            self.write(async move |tx| tx.set_positions(&positions).await)
                .await;
        }
    }

    /// Runs one whole round of retention up to `horizon`, in very small batches.
    pub async fn expire(&self, horizon: i64) {
        const BATCH_EVENTS: usize = 3;
        const BATCH_DELIVERIES: usize = 2;

        self.catch_up_readers().await;

        let horizon = horizon_at(horizon);
        let next_batch = async move |tx: Tx| {
            tx.expired_batch(Partitions::ALL, horizon, BATCH_EVENTS, BATCH_DELIVERIES)
                .await
        };
        while let Some(expiry) = self.read(next_batch).await {
            for range in expiry.delivery_ranges {
                self.write(async move |tx| tx.expire_deliveries(&[range]).await)
                    .await;
            }
            self.write(async move |tx| tx.remove_events(&expiry.events, horizon.server, &[]).await)
                .await;
        }
    }
}

pub async fn connect(database: &Database) -> Store {
    let url = database.url().parse().unwrap();
    Store::connect(&url).await.unwrap()
}

/// The horizon of a server whose retention has passed what was accepted at or before `time`.
pub fn horizon_at(time: i64) -> Horizon {
    Horizon::new(Time(time), Duration::ZERO)
}

pub fn organization(id: &str) -> Organization {
    Organization {
        id: id.parse().unwrap(),
        name: id.into(),
        slug: id.into(),
        plan_id: None,
        suspended: false,
        alert_emails: Json(Vec::new()),
        created_at: Time(0),
        updated_at: Time(0),
    }
}

async fn create_organization_and_endpoint(tx: &Tx) -> Result<Stored<Endpoint>> {
    let organization = tx.create_organization(organization("acme")).await?;

    let id = "a".parse().unwrap();
    let secret = Encrypted(Vec::new());
    let endpoint = Endpoint::new(
        organization.serial(),
        id,
        EndpointType::Webhook,
        secret,
        Time(0),
    );
    tx.create_endpoint(endpoint).await
}

fn event_with_delivery(endpoint: &Stored<Endpoint>, sequence: i64, at: Time) -> AppendedEvent {
    let details = envelope::Organization {
        id: "acme".into(),
        name: "acme".into(),
        slug: "acme".into(),
    };
    let context = EventContext {
        trace: None,
        forwarded_from: Vec::new(),
        organization: details.into(),
        resource_name: "resource".into(),
        resource: None,
        actor: None,
        recipients: Vec::new(),
        utc_offset: None,
        cloud: None,
        audit_details: None,
    };

    let event = Event {
        organization: endpoint.organization,
        sequence,
        accepted_at: at,
        deliveries: 1,
        id: format!("event-{sequence}"),
        source: "urn:test".into(),
        event_type: "t".parse().unwrap(),
        time: at.timestamp().into(),
        subject: None,
        resource_id: None,
        context: Json(context),
        data: None,
        binary_data: None,
        audited: false,
        notifies: false,
        message: None,
        retention: EventRetention::default(),
        was_internal: false,
        is_imported: false,
        is_erased: false,
    };

    let delivery = Delivery {
        endpoint: endpoint.serial(),
        sequence,
        organization: endpoint.organization,
        id: DeliveryId::new(sequence, 7),
        event_type: event.event_type.clone(),
        format: "standard".into(),
        created_at: at,
        attempt_count: 0,
        max_attempts: 5,
        response_code: None,
        error_code: None,
        last_error: None,
    };

    AppendedEvent {
        compressed_data: None,
        event: Arc::new(event),
        deliveries: vec![NewDelivery {
            delivery,
            epoch: endpoint.epoch,
        }],
    }
}
