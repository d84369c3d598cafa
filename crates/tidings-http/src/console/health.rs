//! The state of an endpoint or a delivery, as a badge. Each comes from the facts that sending uses.

use tidings_engine::{DeliveryStatus, EndpointType, ErrorCode};
use tidings_operations::endpoints::reports::{EndpointReport, Stoppage};

use super::wording;

/// A state, as a short label in a colour.
pub struct Badge {
    /// The class in the style sheet that gives the colour.
    pub tone: &'static str,
    pub label: &'static str,
}

/// Returns the badge for an endpoint's state. What stops all sending comes first, then what shows
/// that deliveries do not arrive, and only then what shows that they do.
pub fn of_endpoint(report: &EndpointReport) -> Badge {
    let endpoint = &report.endpoint;
    let health = &endpoint.health;
    let has_retries = report.retries.count > 0;

    let (tone, label) = if endpoint.disabled_reason.is_some() {
        ("error", "Deactivated")
    } else if !endpoint.active {
        ("quiet", "Inactive")
    } else if let Some(stoppage) = report.stoppage {
        ("warning", stoppage_label(stoppage))
    } else if endpoint.paused {
        ("warning", "Paused")
    } else if is_failing(report) {
        ("error", "Failing")
    } else if health.paused_until.is_some() {
        ("warning", "Asked to wait")
    } else if has_retries && endpoint.ordered {
        ("warning", "Blocked")
    } else if has_retries {
        ("warning", "Retrying")
    } else if health.has_been_tried && health.last_success_at.is_some() {
        ("success", "Healthy")
    } else if health.waiting > 0 {
        ("info", under_way_label(report))
    } else if health.last_success_at.is_some() || report.failure.is_some() {
        ("quiet", "Not tried since its change")
    } else {
        ("quiet", "Not tried yet")
    };
    Badge { tone, label }
}

/// Names the state in which deliveries wait and nothing is wrong. A pull endpoint's wait until a
/// worker asks for them, however long that takes.
pub fn under_way_label(report: &EndpointReport) -> &'static str {
    match report.endpoint.endpoint_type {
        EndpointType::Webhook => "Sending",
        EndpointType::Pull => "Waiting for workers",
    }
}

fn stoppage_label(stoppage: Stoppage) -> &'static str {
    match stoppage {
        Stoppage::StoreHeld => "Held",
        Stoppage::NoWebhooks => "Not in the plan",
        Stoppage::Suspended => "Suspended",
    }
}

/// Whether the last attempt at the endpoint's present URL failed. Pausing and resuming does not
/// change that, although it restarts the time in `failing_since`.
pub fn is_failing(report: &EndpointReport) -> bool {
    let has_failed_here = report.failure.is_some() && !report.is_failure_of_earlier_url;
    has_failed_here || report.endpoint.health.failing_since.is_some()
}

/// Says why nothing is sent to an active endpoint until somebody acts, if that is so.
pub fn why_stopped(report: &EndpointReport) -> Option<&'static str> {
    let reason = match report.stoppage {
        Some(Stoppage::StoreHeld) => "Nothing is sent until the restored store is resumed.",
        Some(Stoppage::NoWebhooks) => {
            "Nothing is sent, because the plan does not include webhooks."
        }
        Some(Stoppage::Suspended) => "Nothing is sent while the organization is suspended.",
        None if report.endpoint.paused => "Nothing is sent until the endpoint is resumed.",
        None => return None,
    };
    report.endpoint.active.then_some(reason)
}

/// Returns the badge for a delivery's status. It avoids the API's words `failed` and `exhausted`,
/// which do not say whether there will be another attempt.
pub fn of_delivery(status: &DeliveryStatus) -> Badge {
    let (tone, label) = match status {
        DeliveryStatus::Pending => ("info", "Pending"),
        DeliveryStatus::Failed => ("warning", "Retrying"),
        DeliveryStatus::Success => ("success", "Delivered"),
        DeliveryStatus::Exhausted => ("error", "Given up"),
    };
    Badge { tone, label }
}

pub fn error_label(code: &ErrorCode, is_lease: &bool) -> &'static str {
    match code {
        ErrorCode::HttpStatus => "Refused",
        ErrorCode::Timeout if *is_lease => "Lease ran out",
        ErrorCode::Timeout => "Timed out",
        ErrorCode::Dns => "Name not found",
        ErrorCode::Connection => "No connection",
        ErrorCode::Tls => "TLS failed",
        ErrorCode::Rejected => "Rejected by a worker",
        ErrorCode::UnsafeDestination => "Address not allowed",
        ErrorCode::EndpointInactive => "Endpoint inactive",
        ErrorCode::PlanRequired => "Not in the plan",
        ErrorCode::Expired => "Expired",
        ErrorCode::Erased => "Erased",
    }
}

/// Formats the size of a backlog, with a `+` if counting stopped before its end.
pub fn backlog_size(count: impl ToString, has_more: &bool) -> String {
    let suffix = if *has_more { "+" } else { "" };
    wording::count(count) + suffix
}

pub fn describe_retry_policy(report: &EndpointReport) -> String {
    let policy = &report.policy;
    let delays: Vec<_> = policy.delays.iter().copied().map(wording::period).collect();
    let retries = if delays.is_empty() {
        "None".into()
    } else {
        format!("After {}", delays.join(", "))
    };
    // A worker chooses the length of its own lease, so the policy's timeout does not apply to it.
    if report.endpoint.endpoint_type == EndpointType::Pull {
        return retries;
    }
    let timeout = wording::period(policy.timeout);
    format!("{retries}. An attempt may take {timeout}")
}
