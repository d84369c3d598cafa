//! *Alerts* tell an organization's addresses by mail that an endpoint is failing, deactivated or recovered.
//!
//! An alert is stored in the transaction of the event that reports the same. Any node that has a mail server
//! sends it later, so it may arrive twice after a crash, but is not lost by one.

mod mailer;
mod message;
mod server;

use lettre::Address;
use tidings_engine::{Time, destination::masking::mask_without_query};
use tidings_events::error::{FieldErrors, Result};
use tidings_pipeline::change::Change;
use tidings_store::{Alert, AlertKind, Endpoint, Stored, Visibility};

pub use mailer::Mailer;
pub use server::MailSettings;

const MAX_RECIPIENTS: usize = 5;
/// The longest address that SMTP carries.
const MAX_ADDRESS_BYTES: usize = 254;

pub(crate) fn check_recipients(errors: &mut FieldErrors, recipients: &[String]) {
    if recipients.len() > MAX_RECIPIENTS {
        errors.add("alertEmails", "must have at most five addresses");
        return;
    }
    for (index, recipient) in recipients.iter().enumerate() {
        let is_address = recipient.len() <= MAX_ADDRESS_BYTES
            && !recipient.contains(|letter: char| letter.is_control() || letter.is_whitespace())
            && recipient
                .parse::<Address>()
                .is_ok_and(|address| address.domain().contains('.'));
        if !is_address {
            errors.add(
                "alertEmails",
                format!(
                    "must have only addresses such as ops@example.com, and `{recipient:.80}` is not one"
                ),
            );
        } else if recipients[..index]
            .iter()
            .any(|earlier| earlier.eq_ignore_ascii_case(recipient))
        {
            errors.add("alertEmails", format!("must not have `{recipient}` twice"));
        }
    }
}

/// Stores an alert for each address of the endpoint's organization.
pub(crate) async fn raise(
    change: &Change,
    endpoint: &Stored<Endpoint>,
    kind: AlertKind,
    failing_since: Option<Time>,
) -> Result<()> {
    let Some(organization) = change.organization_by_serial(endpoint.organization).await? else {
        return Ok(());
    };
    if organization.alert_emails.is_empty() {
        return Ok(());
    }
    let alert = Alert {
        endpoint: endpoint.serial(),
        kind,
        url: mask_without_query(&endpoint.name()),
        detail: detail(change, endpoint, kind, failing_since).await?,
        created_at: change.now,
    };
    Ok(change
        .add_alert(endpoint.organization, &organization.alert_emails, &alert)
        .await?)
}

/// Says since when the endpoint has failed, and why, or else what is left to do.
async fn detail(
    change: &Change,
    endpoint: &Stored<Endpoint>,
    kind: AlertKind,
    failing_since: Option<Time>,
) -> Result<String> {
    let since = failing_since
        .unwrap_or(change.now)
        .timestamp()
        .strftime("%-d %b %Y, %H:%M UTC")
        .to_string();
    if kind == AlertKind::Recovered {
        let advice = if endpoint.replay_on_recovery {
            "What it missed is sent again by itself."
        } else {
            "Check whether anything was given up meanwhile, and replay that."
        };
        return Ok(format!("It had been failing since {since}. {advice}"));
    }

    let mut failures = change
        .last_failures(&[endpoint.serial()], Visibility::ALL.of_deliveries())
        .await?;
    Ok(match failures.pop().flatten() {
        Some(failure) => format!(
            "Failing since {since}. The last error: {:.300}",
            failure.error
        ),
        None => format!("Failing since {since}."),
    })
}
