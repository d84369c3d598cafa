//! Blocking calls to a server's API: one at a time, many over several connections, or as a flood.
//! They run on the caller's thread, and each has a time limit, so a stuck server is an error.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{Method, Request, StatusCode};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{client::Client, credentials::OPERATOR_KEY, process::Process};

/// The longest that one call, one series of calls or one wait may take.
pub const TIME_LIMIT: Duration = Duration::from_secs(300);
/// How long a connection waits after 429 or 503, as `Retry-After` asks.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A wait pauses this many times as long as its last check took, so that it loads the machine
/// little.
const PAUSE_FACTOR: u32 = 10;
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// One request. A clone shares the body.
#[derive(Clone)]
pub struct Call {
    method: Method,
    organization: String,
    path: String,
    body: Bytes,
    key: String,
}

impl Call {
    pub fn new(
        method: Method,
        organization: &str,
        path: impl Into<String>,
        body: &impl ToString,
    ) -> Self {
        Self {
            method,
            organization: organization.into(),
            path: path.into(),
            body: body.to_string().into(),
            key: OPERATOR_KEY.into(),
        }
    }

    pub fn get(organization: &str, path: impl Into<String>) -> Self {
        Self::new(Method::GET, organization, path, &"")
    }

    pub fn delete(organization: &str, path: impl Into<String>) -> Self {
        Self::new(Method::DELETE, organization, path, &"")
    }

    pub fn post(organization: &str, path: impl Into<String>, body: &Value) -> Self {
        Self::new(Method::POST, organization, path, body)
    }

    pub fn put(organization: &str, path: impl Into<String>, body: &Value) -> Self {
        Self::new(Method::PUT, organization, path, body)
    }

    pub fn patch(organization: &str, path: impl Into<String>, body: &Value) -> Self {
        Self::new(Method::PATCH, organization, path, body)
    }

    /// Publishes the JSON of one event or of a batch.
    pub fn publish(organization: &str, events: &impl ToString) -> Self {
        Self::new(Method::POST, organization, "/api/events", events)
    }

    pub fn for_organization(self, organization: String) -> Self {
        Self {
            organization,
            ..self
        }
    }

    /// Uses another key than the operator's.
    pub fn with_key(self, key: String) -> Self {
        Self { key, ..self }
    }

    async fn send(&self, client: &mut Client) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder()
            .method(&self.method)
            .uri(&self.path)
            .header("content-type", "application/json")
            .header("authorization", format!("Bearer {}", self.key))
            .header("x-organization-id", &self.organization);
        let (head, body) = client.send(request, self.body.clone()).await?;
        Ok((head.status, body))
    }

    /// Sends the request again for as long as it is throttled, and fails unless it then succeeds.
    async fn send_until_served(&self, client: &mut Client) -> Result<Bytes> {
        loop {
            let (status, body) = self.send(client).await.with_context(|| self.to_string())?;
            if is_throttled(status) {
                sleep(RETRY_AFTER).await;
                continue;
            }
            ensure!(
                status.is_success(),
                "{self} answered {}",
                String::from_utf8_lossy(&body)
            );
            return Ok(body);
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.80}", self.method, self.path)
    }
}

pub fn is_throttled(status: StatusCode) -> bool {
    matches!(
        status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    )
}

#[derive(Clone, Copy)]
pub struct Api {
    address: SocketAddr,
}

impl Api {
    pub fn of(server: &Process) -> Self {
        Self {
            address: server.address,
        }
    }

    /// Makes a call that must succeed, and parses the response.
    pub fn call(&self, call: Call) -> Result<Value> {
        Ok(serde_json::from_slice(&self.fetch(call)?)?)
    }

    /// Makes a call that must succeed, and returns the response's body.
    pub fn fetch(&self, call: Call) -> Result<Bytes> {
        let mut client = Client::new(self.address);
        block_on(call.send_until_served(&mut client))
    }

    /// Makes `count` calls that must succeed. `call_at` returns the call with the given number.
    pub fn call_each(
        &self,
        connections: usize,
        count: usize,
        call_at: impl Fn(usize) -> Call,
    ) -> Result<()> {
        self.check_each(connections, count, call_at, |_, _| Ok(()))
    }

    /// Does the same as [`Api::call_each`], and gives `check` each call's number and response.
    pub fn check_each(
        &self,
        connections: usize,
        count: usize,
        call_at: impl Fn(usize) -> Call,
        check: impl Fn(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let numbers = Counter::default();
        let run_connection = async || {
            let mut client = Client::new(self.address);
            while let Some(number) = numbers.next_below(count) {
                let body = call_at(number).send_until_served(&mut client).await?;
                check(number, &body)?;
            }
            anyhow::Ok(())
        };
        block_on(try_join_all((0..connections).map(|_| run_connection())))?;
        Ok(())
    }

    /// Keeps a call in flight on each connection for `duration`, and counts how they were answered.
    /// Each connection makes at least one call, and obeys `Retry-After`.
    pub fn flood(
        &self,
        connections: usize,
        duration: Duration,
        call_at: impl Fn(usize) -> Call,
    ) -> Result<Responses> {
        let end = Instant::now() + duration;
        let numbers = Counter::default();
        let responses = RefCell::new(Responses::default());

        let run_connection = async || {
            let mut client = Client::new(self.address);
            loop {
                let call = call_at(numbers.next());
                let start = Instant::now();
                let status = call.send(&mut client).await.ok().map(|(status, _)| status);
                responses.borrow_mut().add(status, start.elapsed());

                if status.is_none_or(is_throttled) {
                    let remaining = end.saturating_duration_since(Instant::now());
                    sleep(RETRY_AFTER.min(remaining)).await;
                }
                if Instant::now() >= end {
                    return anyhow::Ok(());
                }
            }
        };
        block_on(try_join_all((0..connections).map(|_| run_connection())))?;
        Ok(responses.take())
    }
}

/// Gives out the numbers of the calls that several connections share.
#[derive(Default)]
struct Counter(Cell<usize>);

impl Counter {
    fn next(&self) -> usize {
        self.0.replace(self.0.get() + 1)
    }

    fn next_below(&self, count: usize) -> Option<usize> {
        Some(self.next()).filter(|&number| number < count)
    }
}

/// How the calls of a flood were answered.
#[derive(Default)]
pub struct Responses {
    by_status: BTreeMap<StatusCode, usize>,
    /// The number of calls whose connection failed. A server may close one to make room, or because
    /// it refuses a body that is still being sent.
    unanswered: usize,
    pub slowest: Duration,
}

impl Responses {
    fn add(&mut self, status: Option<StatusCode>, time: Duration) {
        match status {
            Some(status) => *self.by_status.entry(status).or_default() += 1,
            None => self.unanswered += 1,
        }
        self.slowest = self.slowest.max(time);
    }

    pub fn count(&self, status: StatusCode) -> usize {
        self.by_status.get(&status).copied().unwrap_or(0)
    }

    /// Checks that some calls got one of the `expected` statuses, and that all other responses were
    /// 429 or 503.
    pub fn check(&self, expected: &[StatusCode]) -> Result<()> {
        let statuses = self.by_status.keys().copied();
        let served: Vec<_> = statuses.filter(|&status| !is_throttled(status)).collect();
        ensure!(
            !served.is_empty() && served.iter().all(|status| expected.contains(status)),
            "the responses should have been {expected:?}, and were {self}"
        );
        Ok(())
    }
}

impl fmt::Display for Responses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (status, count) in &self.by_status {
            write!(f, "{count} × {}, ", status.as_u16())?;
        }
        if self.unanswered > 0 {
            write!(f, "{} cut off, ", self.unanswered)?;
        }
        write!(f, "the slowest in {} ms", self.slowest.as_millis())
    }
}

/// Runs `work` on this thread, within [`TIME_LIMIT`]. Its connections are closed when it ends.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        timeout(TIME_LIMIT, work).await.with_context(|| {
            format!("the server had not served the requests after {TIME_LIMIT:?}")
        })?
    })
}

/// Repeats `check` until it returns true. `goal` completes the words "waited until".
pub fn wait_until(goal: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    loop {
        let check_start = Instant::now();
        if check()? {
            return Ok(());
        }
        ensure!(
            start.elapsed() < TIME_LIMIT,
            "waited in vain for {TIME_LIMIT:?} until {goal}"
        );

        let pause = check_start.elapsed() * PAUSE_FACTOR;
        thread::sleep(pause.clamp(MIN_PAUSE, MAX_PAUSE));
    }
}
