//! A response's status line, and the few of its headers that matter to an attempt.

/// Limits a header that is folded or repeated.
const MAX_FIELD_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct Head {
    pub status: u16,
    is_http_1_1: bool,
    pub retry_after: Option<String>,
    pub location: Option<String>,
    pub content_encoding: List,
    content_length: List,
    transfer_encoding: List,
    connection: List,
}

/// How the end of a response's body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    Chunked,
    /// The receiver has said that it will close the connection.
    UntilClose,
    /// The headers are silent, malformed or at odds with each other.
    Unknown,
}

impl Head {
    /// `None` if `line` is not a status line. Only the three digits need to be well formed.
    pub(super) fn from_status_line(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line).to_ascii_uppercase();
        let mut words = line.split_ascii_whitespace();
        let version = words.next()?.strip_prefix("HTTP/")?;
        let digits = words.next()?.split(|c: char| !c.is_ascii_digit()).next()?;
        let status = digits.parse().ok()?;

        (100..=999).contains(&status).then(|| Self {
            status,
            is_http_1_1: version == "1.1",
            ..Self::default()
        })
    }

    /// Takes note of one header, whose folded lines have been joined. A malformed one is ignored.
    pub(super) fn add_header(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        let Some((name, value)) = line.split_once(':') else {
            return;
        };
        let value = value.trim();
        match name.trim().to_ascii_lowercase().as_str() {
            "retry-after" if self.retry_after.is_none() => self.retry_after = Some(value.into()),
            "location" if self.location.is_none() => self.location = Some(value.into()),
            "content-encoding" => self.content_encoding.append(value),
            "content-length" => self.content_length.append(value),
            "transfer-encoding" => self.transfer_encoding.append(value),
            "connection" => self.connection.append(value),
            _ => {}
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the real response is still to come, as after `100 Continue`. No HTTP follows a 101.
    pub(super) fn is_interim(&self) -> bool {
        self.status < 200 && self.status != 101
    }

    fn forbids_body(&self) -> bool {
        matches!(self.status, 101 | 204 | 304)
    }

    pub(super) fn framing(&self) -> Framing {
        if self.forbids_body() {
            return Framing::Length(0);
        }
        if self.transfer_encoding.contains("chunked") {
            return Framing::Chunked;
        }
        if self.content_length.is_present() {
            return self.length().map_or(Framing::Unknown, Framing::Length);
        }
        if self.promises_to_stay_open() {
            Framing::Unknown
        } else {
            Framing::UntilClose
        }
    }

    /// The `Content-Length`, if every copy of it is the same number.
    fn length(&self) -> Option<u64> {
        let mut lengths = self.content_length.items();
        let first = lengths.next()?;
        let length = first.parse().ok()?;
        lengths.all(|other| other == first).then_some(length)
    }

    fn promises_to_stay_open(&self) -> bool {
        let is_persistent = self.is_http_1_1 || self.connection.contains("keep-alive");
        is_persistent && !self.connection.contains("close")
    }

    /// Whether another request may follow once the body has ended. If there is any doubt about
    /// where it ends, the rest of this response could be taken for the next one.
    pub(super) fn allows_reuse(&self) -> bool {
        let has_length = self.content_length.is_present();
        let has_encoding = self.transfer_encoding.is_present();
        let is_doubtful = if self.forbids_body() {
            has_encoding || (has_length && self.length() != Some(0))
        } else {
            has_encoding && has_length
        };
        self.promises_to_stay_open() && self.status != 101 && !is_doubtful
    }
}

/// A header whose value is a list with commas, and which may therefore be repeated. It is kept in
/// lower case.
#[derive(Default)]
pub(crate) struct List(Option<String>);

impl List {
    fn append(&mut self, value: &str) {
        let value = value.to_ascii_lowercase();
        match &mut self.0 {
            None => self.0 = Some(value),
            Some(list) if list.len() < MAX_FIELD_BYTES => {
                list.push(',');
                list.push_str(&value);
            }
            Some(_) => {}
        }
    }

    fn is_present(&self) -> bool {
        self.0.is_some()
    }

    fn items(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
    }

    pub fn contains(&self, item: &str) -> bool {
        self.items().any(|listed| listed == item)
    }
}
