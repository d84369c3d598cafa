//! Checks a random history of publishing, marking and retention against a model of the inbox.
//!
//! The model keeps each user's items one by one: when each was read, and whether it is archived.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use crate::harness::{ApiClient, TestServer, as_str, eventually, field_values, sequences};

const EVENTS_PER_ROUND: i64 = 5;

/// A round takes 100 seconds, so a retention of ten minutes keeps the events of this many rounds.
const ROUNDS_RETAINED: i64 = 5;

#[derive(Default)]
struct ItemState {
    read_at: Option<String>,
    archived: bool,
}

impl ItemState {
    /// An item that is already read keeps the time at which it was first read.
    fn mark_read(&mut self, now: &str) {
        if self.read_at.is_none() {
            self.read_at = Some(now.to_owned());
        }
    }
}

/// A user's session, with the model of that user's inbox.
struct User {
    id: &'static str,
    role: &'static str,
    api: ApiClient,
    /// The state that each item should have, by the sequence of its event.
    items: BTreeMap<i64, ItemState>,
}

impl User {
    async fn sign_in(server: &TestServer, id: &'static str, role: &'static str) -> Self {
        Self {
            id,
            role,
            api: server.operator.client_for_user(id, role).await,
            items: BTreeMap::new(),
        }
    }

    fn is_among(&self, recipients: &[&str]) -> bool {
        let role = format!("role:{}", self.role);
        recipients.contains(&self.id) || recipients.contains(&role.as_str())
    }

    /// Makes a random change to about a third of the items.
    async fn mark_random_items(&mut self, random: &mut Rng, now: &str) {
        let mut chosen = self.api.list("/api/inbox").await;
        chosen.extend(self.api.list("/api/inbox?archived=true").await);
        chosen.retain(|_| random.usize(..3) == 0);

        for item in chosen {
            let read = random_change(random);
            let archived = random_change(random);

            let sequence = item["sequence"].as_i64().unwrap();
            let state = self.items.get_mut(&sequence).unwrap();
            match read {
                Some(true) => state.mark_read(now),
                Some(false) => state.read_at = None,
                None => {}
            }
            if let Some(archived) = archived {
                state.archived = archived;
            }

            let path = format!("/api/inbox/{}", as_str(&item["id"]));
            let change = json!({"read": read, "archived": archived});
            let marked = self.api.patch(&path, change).await.expect_status(200);
            assert_eq!(marked["readAt"], json!(state.read_at));
        }
    }

    async fn read_all(&mut self, now: &str) {
        let answer = self.api.post("/api/inbox/read-all", json!({})).await;
        assert_eq!(answer.expect_status(200), json!({"unreadCount": 0}));

        for state in self.items.values_mut() {
            if !state.archived {
                state.mark_read(now);
            }
        }
    }

    async fn assert_inbox_matches_model(&self) {
        for (unread_only, archived) in [(false, false), (true, false), (false, true), (true, true)]
        {
            let mut expected_sequences = Vec::new();
            let mut expected_read_at = Vec::new();
            for (&sequence, state) in self.items.iter().rev() {
                if state.archived == archived && (!unread_only || state.read_at.is_none()) {
                    expected_sequences.push(sequence);
                    expected_read_at.push(&state.read_at);
                }
            }

            let path = format!("/api/inbox?unread={unread_only}&archived={archived}&limit=4");
            let listed = self.api.list_all(&path).await;
            assert_eq!(sequences(&listed), expected_sequences);
            assert_eq!(field_values(&listed, "readAt"), json!(expected_read_at));
        }

        let unread_count = self
            .items
            .values()
            .filter(|state| state.read_at.is_none() && !state.archived)
            .count();
        let page = self.api.get("/api/inbox?limit=1").await;
        assert_eq!(page["unreadCount"], unread_count);
    }
}

/// Returns a new value for a flag or, half of the time, `None` to leave the flag as it is.
fn random_change(random: &mut Rng) -> Option<bool> {
    if random.bool() {
        Some(random.bool())
    } else {
        None
    }
}

/// Publishes an event with random recipients and a random actor, and adds it to the model of each
/// user who should get it.
async fn publish_random_event(server: &TestServer, random: &mut Rng, users: &mut [User]) {
    let mut recipients = vec!["a", "b", "c", "role:admin", "role:member"];
    recipients.retain(|_| random.bool());
    let actor = ["a", "b", "c", "d"][random.usize(..4)];

    let event = json!({"type": "t", "recipients": recipients, "actor": {"id": actor}});
    let sequence = server.acme.publish_event(event).await;

    for user in users {
        if user.id != actor && user.is_among(&recipients) {
            user.items.insert(sequence, ItemState::default());
        }
    }
}

#[tokio::test]
async fn each_user_has_their_own_read_state_in_any_history() {
    let server = TestServer::start("retention = '10m'").await;
    let mut random = Rng::with_seed(5);
    let mut users = [
        User::sign_in(&server, "a", "admin").await,
        User::sign_in(&server, "b", "admin").await,
        User::sign_in(&server, "c", "member").await,
    ];

    for round in 1..=12 {
        for _ in 0..EVENTS_PER_ROUND {
            publish_random_event(&server, &mut random, &mut users).await;
        }
        server.wait_for_readers().await;

        server.advance_secs(100);
        let published = EVENTS_PER_ROUND * round;
        let expired = EVENTS_PER_ROUND * (round - ROUNDS_RETAINED).max(0);
        eventually("retention", async || {
            (i64::from(server.count_published()) == published - expired).then_some(())
        })
        .await;

        let now = server.now().to_string();
        for user in &mut users {
            user.items.retain(|&sequence, _| sequence > expired);
            user.mark_random_items(&mut random, &now).await;
            if random.usize(..3) == 0 {
                user.read_all(&now).await;
            }

            user.assert_inbox_matches_model().await;
        }
    }
}
