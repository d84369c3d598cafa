//! A caller of the API.

use std::{net::SocketAddr, ops::Index};

use http::{HeaderMap, HeaderName, Method};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, TcpStream},
};

use super::{OPERATOR_KEY, SECRET, eventually};

#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    pub base: String,
    headers: HeaderMap,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not a string"))
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    /// Returns its `detail`.
    #[track_caller]
    pub fn is_problem(&self, status: u16, code: &str) -> String {
        assert_eq!(
            (self.status, &self["status"], &self["code"]),
            (status, &status.into(), &code.into()),
            "{}",
            self.text
        );
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(self["title"].is_string());
        text(&self["detail"]).into()
    }

    /// Returns what is wrong with the field.
    #[track_caller]
    pub fn is_invalid(&self, field: &str) -> String {
        let what = self["errors"][field][0]
            .as_str()
            .unwrap_or_else(|| panic!("no error for {field}: {}", self.text));
        let what = what.to_owned();
        self.is_problem(422, "invalid");
        what
    }
}

impl Index<&str> for Answer {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.json[field]
    }
}

impl Api {
    pub fn operator(address: SocketAddr) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        Self {
            client,
            base: format!("http://{address}"),
            headers: HeaderMap::new(),
        }
        .bearer(OPERATOR_KEY)
    }

    pub fn anonymous(&self) -> Self {
        Self {
            headers: HeaderMap::new(),
            ..self.clone()
        }
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers
            .insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        api
    }

    pub fn bearer(&self, token: &str) -> Self {
        self.anonymous()
            .with("authorization", &format!("Bearer {token}"))
    }

    /// As JSON, unless [`Api::with`] gave another content type. `Err` if the server is not there.
    pub async fn try_send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Vec<u8>>,
    ) -> reqwest::Result<Answer> {
        let request = self
            .client
            .request(method, format!("{}{path}", self.base))
            .header("content-type", "application/json");
        let response = request
            .headers(self.headers.clone())
            .body(body.into())
            .send()
            .await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let is_endless = headers
            .get("content-type")
            .is_some_and(|kind| kind == "text/event-stream");
        let text = if is_endless {
            String::new()
        } else {
            response.text().await?
        };
        Ok(Answer {
            status,
            headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        })
    }

    /// With its body still to be read.
    pub async fn open(&self, path: &str) -> reqwest::Response {
        self.client
            .get(format!("{}{path}", self.base))
            .headers(self.headers.clone())
            .send()
            .await
            .unwrap()
    }

    pub async fn send(&self, method: Method, path: &str, body: impl Into<Vec<u8>>) -> Answer {
        self.try_send(method, path, body).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send(Method::GET, path, "").await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.send(Method::DELETE, path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.send(Method::POST, path, body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        self.send(Method::PUT, path, body.to_string()).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Answer {
        self.send(Method::PATCH, path, body.to_string()).await
    }

    /// The items of a list's page.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await.is(200)["data"].take()).unwrap()
    }

    /// Creates an organization, and returns the operator acting in it.
    pub async fn organization(&self, id: &str) -> Self {
        self.put(&format!("/api/organizations/{id}"), json!({}))
            .await
            .is(201);
        self.with("x-organization-id", id)
    }

    pub async fn key(&self, organization: &str, scopes: &[&str]) -> Self {
        let key = self
            .post(
                &format!("/api/organizations/{organization}/keys"),
                json!({"scopes": scopes}),
            )
            .await
            .is(201);
        self.anonymous()
            .with("x-organization-key", text(&key["key"]))
    }

    /// A user of `acme`.
    pub async fn user(&self, id: &str, role: &str) -> Self {
        let session = self
            .post(
                "/api/organizations/acme/sessions",
                json!({"userId": id, "role": role}),
            )
            .await
            .is(201);
        self.bearer(text(&session["token"]))
    }

    /// Every item of a list, by its cursors. `path` must have a query.
    pub async fn whole(&self, path: &str) -> Vec<Value> {
        let (mut all, mut page) = (Vec::new(), self.get(path).await.is(200));
        loop {
            all.append(page["data"].as_array_mut().unwrap());
            assert_eq!(page["hasMore"], page["nextCursor"].is_string());
            let Some(cursor) = page["nextCursor"].as_str() else {
                return all;
            };
            page = self.get(&format!("{path}&cursor={cursor}")).await.is(200);
        }
    }

    /// One series, by its name and labels as a scrape writes them, without `tidings_`.
    pub async fn metric(&self, series: &str) -> f64 {
        let (scrape, start) = (
            self.get("/metrics").await.text,
            format!("tidings_{series} "),
        );
        let value = scrape.lines().find_map(|line| line.strip_prefix(&start));
        value
            .unwrap_or_else(|| panic!("no {series} in {scrape}"))
            .parse()
            .unwrap()
    }

    /// Sends the start of a request, on a connection of its own that has little room for an answer.
    pub async fn begin(&self, request_line: &str, rest: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket
            .connect(self.base["http://".len()..].parse().unwrap())
            .await
            .unwrap();
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
        let start = format!(
            "{request_line} HTTP/1.1\r\ncontent-type: application/json\r\n{}{rest}",
            String::from_iter(headers)
        );
        stream.write_all(start.as_bytes()).await.unwrap();
        stream
    }

    /// Returns its sequence.
    pub async fn emit(&self, event: Value) -> i64 {
        self.post("/api/events", event).await.is(202)["sequence"]
            .as_i64()
            .unwrap()
    }

    /// Asks for an endpoint that takes every type and is signed with [`SECRET`], unless `fields`
    /// says otherwise.
    pub async fn try_subscribe(&self, id: &str, url: &str, mut fields: Value) -> Answer {
        let mut endpoint = json!({"id": id, "url": url, "eventTypes": ["*"], "secret": SECRET});
        endpoint
            .as_object_mut()
            .unwrap()
            .append(fields.as_object_mut().unwrap());
        self.post("/api/webhooks", endpoint).await
    }

    pub async fn subscribe(&self, id: &str, url: &str, fields: Value) -> Value {
        self.try_subscribe(id, url, fields).await.is(201)
    }

    /// Publishes the text as it is.
    pub async fn publish_text(&self, body: impl Into<Vec<u8>>) -> Answer {
        self.send(Method::POST, "/api/events", body).await
    }

    pub async fn publish(&self, event_type: &str) -> Value {
        self.post("/api/events", json!({"type": event_type, "data": {}}))
            .await
            .is(202)
    }

    pub async fn publish_many(&self, count: usize) {
        self.post("/api/events", json!(vec![json!({"type": "t"}); count]))
            .await
            .is(202);
    }

    pub async fn endpoint(&self, id: &str) -> Value {
        self.get(&format!("/api/webhooks/{id}")).await.is(200)
    }

    pub async fn edit(&self, id: &str, fields: Value) -> Value {
        self.patch(&format!("/api/webhooks/{id}"), fields)
            .await
            .is(200)
    }

    pub async fn resend(&self, endpoint: &str, delivery: &Value) -> Answer {
        self.send(
            Method::POST,
            &format!(
                "/api/webhooks/{endpoint}/deliveries/{}/resend",
                text(&delivery["id"])
            ),
            "",
        )
        .await
    }

    /// Of all time, unless `fields` says otherwise. Returns its path.
    pub async fn start_replay(&self, endpoint: &str, mut fields: Value) -> String {
        fields
            .as_object_mut()
            .unwrap()
            .entry("since")
            .or_insert("2000-01-01T00:00:00Z".into());
        let path = format!("/api/webhooks/{endpoint}/replays");
        format!(
            "{path}/{}",
            text(&self.post(&path, fields).await.is(202)["id"])
        )
    }

    /// Waits until it is done, and returns how many it queued.
    pub async fn replayed(&self, path: &str) -> u64 {
        eventually("the replay", async || {
            let replay = self.get(path).await.is(200);
            replay["queued"]
                .as_u64()
                .filter(|_| replay["status"] == "done")
        })
        .await
    }

    /// Waits until Tidings has deactivated the endpoint, and returns why.
    pub async fn disabled_reason(&self, endpoint: &str) -> Value {
        let inactive = async || {
            Some(self.endpoint(endpoint).await).filter(|endpoint| endpoint["active"] == false)
        };
        eventually("its deactivation", inactive).await["disabledReason"].take()
    }

    pub async fn deliveries(&self, endpoint: &str, query: &str) -> Vec<Value> {
        self.list(&format!("/api/webhooks/{endpoint}/deliveries?{query}"))
            .await
    }

    /// An endpoint's newest delivery, with its attempts, once it has this status and this many
    /// attempts.
    pub async fn delivery(&self, endpoint: &str, status: &str, attempts: u32) -> Value {
        eventually(
            &format!("a delivery to {endpoint} that is {status} after {attempts} attempts"),
            async || {
                let newest = self.deliveries(endpoint, "limit=1").await.pop()?;
                let delivery = self
                    .get(&format!(
                        "/api/webhooks/{endpoint}/deliveries/{}",
                        text(&newest["id"])
                    ))
                    .await
                    .json;
                (delivery["status"] == status && delivery["attemptCount"] == attempts)
                    .then_some(delivery)
            },
        )
        .await
    }

    /// Waits until exactly `count` of an endpoint's deliveries have a status.
    pub async fn count_reaches(&self, endpoint: &str, status: &str, count: usize) -> Vec<Value> {
        eventually(
            &format!("{count} deliveries to {endpoint} that are {status}"),
            async || {
                Some(
                    self.deliveries(endpoint, &format!("status={status}&limit=200"))
                        .await,
                )
                .filter(|all| all.len() == count)
            },
        )
        .await
    }
}
