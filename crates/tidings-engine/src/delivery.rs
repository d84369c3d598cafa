//! The enums that describe endpoints, deliveries and replays. Each has one spelling in the API and
//! the database.

crate::vocabulary! {
    /// How an endpoint gets its deliveries.
    pub enum EndpointType {
        /// Tidings sends them to a URL.
        Webhook = "webhook",
        /// Workers ask for them. See [`pull`](crate::pull).
        Pull = "pull",
    }
}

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
        Erased = "erased",
        /// A pull endpoint's worker said that it could not handle the delivery.
        Rejected = "rejected",
    }
}

impl ErrorCode {
    /// Returns the message for a delivery that Tidings gave up without an attempt. Any other code
    /// has none, since its attempt has a message of its own.
    pub fn give_up_message(self) -> Option<&'static str> {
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
            Self::Erased => Some("The event was erased while this delivery was waiting"),
            _ => None,
        }
    }
}

crate::vocabulary! {
    /// What a replay sends.
    pub enum Include {
        Exhausted = "exhausted",
        Success = "success",
        /// Events that the endpoint would get now, and has no delivery of.
        Missing = "missing",
        /// Deliveries that have not ended. Those that wait for a retry become due at once.
        Waiting = "waiting",
    }
}

crate::vocabulary! {
    pub enum ReplayStatus {
        Running = "running",
        Done = "done",
        Cancelled = "cancelled",
    }
}
