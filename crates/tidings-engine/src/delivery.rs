//! The words that describe a delivery.

crate::vocabulary! {
    pub enum DeliveryStatus {
        /// No attempt has ended.
        Pending = "pending",
        /// A retry is scheduled.
        Failed = "failed",
        Success = "success",
        Exhausted = "exhausted",
    }
}

crate::vocabulary! {
    /// Why an attempt failed, or why a delivery was given up without one.
    pub enum ErrorCode {
        HttpStatus = "http_status",
        Timeout = "timeout",
        Dns = "dns",
        Connection = "connection",
        Tls = "tls",
        UnsafeDestination = "unsafe_destination",
        EndpointInactive = "endpoint_inactive",
        PlanRequired = "plan_required",
        Expired = "expired",
    }
}

impl ErrorCode {
    /// The plain words for a delivery that Tidings gave up. Any other code comes with the words of
    /// its attempt.
    pub fn giving_up(self) -> Option<&'static str> {
        match self {
            Self::EndpointInactive => {
                Some("The endpoint was deactivated while this delivery was waiting")
            }
            Self::PlanRequired => Some(
                "The organization moved to a plan without webhooks while this delivery was waiting",
            ),
            Self::Expired => {
                Some("The event reached the end of its retention before it could be delivered")
            }
            _ => None,
        }
    }
}

crate::vocabulary! {
    /// The shape of a delivery's body.
    pub enum Format {
        Standard = "standard",
        CloudEvents = "cloudevents",
        Tracker = "tracker",
        Raw = "raw",
    }
}

crate::vocabulary! {
    /// A way of signing an attempt.
    pub enum Signature {
        Standard = "standard",
        Ed25519 = "ed25519",
        Skribly = "skribly",
    }
}

impl Signature {
    /// At least one, and none twice.
    pub fn are_a_choice(all: &[Self]) -> bool {
        !all.is_empty()
            && all
                .iter()
                .enumerate()
                .all(|(index, one)| !all[..index].contains(one))
    }
}

crate::vocabulary! {
    /// What a replay sends.
    pub enum Include {
        Exhausted = "exhausted",
        Success = "success",
        /// Events that the endpoint would get now, and has no delivery of.
        Missing = "missing",
    }
}

crate::vocabulary! {
    pub enum ReplayStatus {
        Running = "running",
        Done = "done",
        Cancelled = "cancelled",
    }
}
