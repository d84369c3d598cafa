//! A store with one organization, whose every event goes to its one endpoint.

use std::sync::Arc;

use tempfile::TempDir;
use tidings_core::envelope;
use tidings_engine::{
    DeliveryId, DeliveryStatus, ErrorCode, Format, Next, OrganizationSerial, Partitions, Time,
    scheduler::{Refill, Track},
};
use tidings_store::*;
use tidings_testbed::Database;

pub struct Scene {
    pub store: Store,
    pub organization: OrganizationSerial,
    pub endpoint: Stored<Endpoint>,
    _place: (TempDir, Option<Database>),
}

impl Scene {
    pub async fn new() -> Self {
        let (directory, database) = (tempfile::tempdir().unwrap(), Database::for_suite().unwrap());
        let store = match &database {
            Some(database) => Store::connect(&database.url().parse().unwrap())
                .await
                .unwrap(),
            None => Store::open(&directory.path().join("test.db")).unwrap(),
        };
        let endpoint = store.write(async |tx| set_up(&tx).await).await.unwrap();
        Self {
            store,
            organization: endpoint.organization,
            endpoint,
            _place: (directory, database),
        }
    }

    pub async fn write<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> T
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.store.write(work).await.unwrap()
    }

    /// Appends `count` events, accepted and due at `at`.
    pub async fn publish(&self, count: i64, at: i64) -> Vec<Delivery> {
        let endpoint = self.endpoint.clone();
        self.write(async move |tx| {
            let first = tx.stream(endpoint.organization).await?.unwrap().sequence + 1;
            let events: Vec<_> = (first..first + count)
                .map(|sequence| appended(&endpoint, sequence, Time(at)))
                .collect();
            tx.append(&[&events], Time(at)).await?;
            Ok(events
                .into_iter()
                .map(|mut event| event.deliveries.remove(0).delivery)
                .collect())
        })
        .await
    }

    /// Records an attempt that was answered with 204 or 500.
    pub async fn attempt(&self, delivery: &Delivery, next: Next) {
        self.attempt_in(delivery, Turn::default(), next).await;
    }

    pub async fn attempt_in(&self, delivery: &Delivery, turn: Turn, next: Next) {
        let (response_code, error_code) = if next == Next::Success {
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
        };
        self.write(async move |tx| {
            tx.record(&[Outcome {
                error_code: delivery.error_code,
                delivery,
                attempt: Some(attempt),
                next,
                turn,
                observation: None,
            }])
            .await
            .map(drop)
        })
        .await;
    }

    pub async fn cut_off(&mut self, reason: ErrorCode) {
        let (organization, id) = (self.organization, self.endpoint.id.clone());
        let cut = async move |tx: Tx| {
            tx.cut_off(organization, None, reason, 1).await?;
            tx.endpoint(organization, &id).await
        };
        self.endpoint = self.write(cut).await.unwrap();
    }

    /// Newest first.
    pub async fn history(&self, filter: DeliveryFilter) -> Vec<DeliveryRecord> {
        let endpoint = self.endpoint.clone();
        self.store
            .read(async move |tx| {
                tx.deliveries(&endpoint, &filter, PageRequest::first(200))
                    .await
            })
            .await
            .unwrap()
            .items
    }

    /// Its status, its error and how many attempts are stored.
    pub async fn state(
        &self,
        delivery: &Delivery,
    ) -> Option<(DeliveryStatus, Option<ErrorCode>, usize)> {
        let (endpoint, id) = (self.endpoint.clone(), delivery.id);
        let record = self
            .store
            .read(async move |tx| tx.delivery(&endpoint, id).await)
            .await
            .unwrap()?;
        let stored = record.delivery.clone();
        let attempts = self
            .store
            .read(async move |tx| tx.attempts(&stored).await)
            .await
            .unwrap();
        Some((record.status, record.delivery.error_code, attempts.len()))
    }

    /// For everything that is due at `now`.
    pub fn refill(&self, now: i64) -> Refill {
        Refill {
            organization: self.organization,
            endpoint: self.endpoint.serial(),
            track: Track::Live,
            is_in_order: false,
            retention: Default::default(),
            now: Time(now),
            through: i64::MAX,
            skip: Default::default(),
            max_items: 100,
            max_bytes: usize::MAX,
        }
    }

    /// The sequences that a refill brings, and when the next is due.
    pub async fn due(&self, refill: Refill) -> (Vec<i64>, Option<i64>) {
        let epoch = self.endpoint.epoch;
        let due = self
            .store
            .read(async move |tx| tx.due(&refill, epoch).await)
            .await
            .unwrap();
        assert!(
            due.deliveries
                .iter()
                .all(|(delivery, _, event)| delivery.sequence == event.sequence)
        );
        (
            due.deliveries
                .iter()
                .map(|(delivery, ..)| delivery.sequence)
                .collect(),
            due.next_due.map(|time| time.0),
        )
    }

    /// Moves every reader to the stream's head, so that retention need not wait.
    pub async fn read_all(&self) {
        let organization = self.organization;
        let untaken = self
            .store
            .read(async move |tx| tx.untaken(Reader::Search, &[organization]).await)
            .await
            .unwrap();
        for Untaken {
            after,
            head: through,
            ..
        } in untaken
        {
            self.store
                .index(vec![Indexed {
                    organization,
                    after,
                    through,
                    documents: Vec::new(),
                }])
                .await
                .unwrap();
            let at_head = |reader| Position {
                organization,
                reader,
                sequence: through,
                seal: None,
            };
            let positions = [Reader::Inbox, Reader::Audit].map(at_head);
            self.write(async move |tx| tx.set_positions(&positions).await)
                .await;
        }
    }

    /// One whole round of retention, in slices of two.
    pub async fn expire(&self, horizon: i64) {
        self.read_all().await;
        while let Some(expiry) = self
            .store
            .read(async move |tx| tx.expiry(Partitions::ALL, Time(horizon), 3, 2).await)
            .await
            .unwrap()
        {
            for stretch in expiry.stretches {
                self.write(async move |tx| tx.expire_deliveries(&[stretch]).await)
                    .await;
            }
            self.write(async move |tx| tx.remove_events(&expiry.positions, Time(horizon)).await)
                .await;
        }
    }
}

pub fn organization(id: &str) -> Organization {
    let (name, slug) = (id.into(), id.into());
    Organization {
        id: id.parse().unwrap(),
        name,
        slug,
        plan_id: None,
        suspended: false,
        created_at: Time(0),
        updated_at: Time(0),
    }
}

async fn set_up(tx: &Tx) -> Result<Stored<Endpoint>> {
    let organization = tx.create_organization(organization("acme")).await?.serial();
    tx.create_endpoint(Endpoint::new(
        organization,
        "a".parse().unwrap(),
        Sealed(Vec::new()),
        Time(0),
    ))
    .await
}

fn appended(endpoint: &Stored<Endpoint>, sequence: i64, at: Time) -> Appended {
    let details = envelope::Organization {
        id: "acme".into(),
        name: "acme".into(),
        slug: "acme".into(),
    };
    let context = Context {
        trace: None,
        forwarded_from: Vec::new(),
        organization: details.into(),
        resource_name: "resource".into(),
        resource: None,
        actor: None,
        recipients: Vec::new(),
        utc_offset: None,
        cloud: None,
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
    };
    let delivery = Delivery {
        endpoint: endpoint.serial(),
        sequence,
        organization: endpoint.organization,
        id: DeliveryId::new(sequence, 7),
        event_type: event.event_type.clone(),
        format: Format::Standard,
        created_at: at,
        attempt_count: 0,
        max_attempts: 5,
        response_code: None,
        error_code: None,
        last_error: None,
    };
    Appended {
        event: Arc::new(event),
        deliveries: vec![NewDelivery {
            delivery,
            epoch: endpoint.epoch,
        }],
    }
}
