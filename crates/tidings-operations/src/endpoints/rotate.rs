//! Rotating an endpoint's signing secret, and a pull endpoint's token with it.

use std::time::Duration;

use secrecy::SecretString;
use tidings_engine::EndpointId;
use tidings_events::{
    error::{Error, FieldErrors, Result},
    report::SystemEvent,
};
use tidings_pipeline::{change::Change, vault::keyring};
use tidings_store::{Endpoint, Stored};

use super::{
    BacklogCount, EndpointView, Endpoints, check, generate_secret, object_state,
    pull_token::{self, NewPullToken},
    view::Viewer,
};
use crate::access::{WebhookManage, Within};

const MAX_GRACE_SECONDS: u32 = 7 * 86_400;

/// The command to replace an endpoint's signing secret.
pub struct RotateSecret {
    /// For this long, attempts are signed with the old secret too. By default they are not.
    pub grace_seconds: Option<u32>,
    /// The caller's own new secret. By default one is generated.
    pub secret: Option<SecretString>,
}

impl RotateSecret {
    /// Finds the errors in the command's fields.
    pub fn check(&self) -> Result<()> {
        let mut errors = FieldErrors::default();
        check::secret(&mut errors, self.secret.as_ref());
        errors.check_number("graceSeconds", self.grace_seconds, 0..=MAX_GRACE_SECONDS);
        errors.into_result()
    }
}

impl Endpoints {
    /// Replaces an endpoint's signing secret, and a pull endpoint's token with it. The result has the new ones, which are
    /// not shown again.
    pub async fn rotate_secret(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        command: RotateSecret,
        backlog_count: BacklogCount,
    ) -> Result<EndpointView> {
        command.check()?;

        // The condition is read before the change. If a read failed after it, the caller would
        // never learn the new secret.
        let (current, condition) = self
            .find_with_condition(&permit, id.clone(), backlog_count)
            .await?;
        let token = current.is_pull().then(pull_token::generate);
        if token.is_some() {
            pull_token::check_may_get(&permit.caller)?;
            self.check_may_redirect_backlog(&permit.caller, &current)
                .await?;
        }

        let secret = command.secret.unwrap_or_else(generate_secret);
        let grace = Duration::from_secs(command.grace_seconds.unwrap_or(0).into());
        let secret_to_store = secret.clone();
        let rotate = move |endpoint: &mut Endpoint, change: &Change| {
            // Another endpoint may have taken the id since it was read.
            if endpoint.endpoint_type != current.endpoint_type {
                return Err(Error::NotFound("endpoint"));
            }
            keyring::rotate(
                endpoint,
                &secret_to_store,
                grace,
                change.vault(),
                change.now,
            )
        };
        let describe = move |before: &Stored<Endpoint>, after: &Stored<Endpoint>| {
            SystemEvent::changed(
                "secret_rotated",
                Some(&object_state(before)),
                &object_state(after),
            )
            .with_data("graceSeconds", grace.as_secs())
        };

        let viewer = Viewer::new(&self.vault, &self.clock, &permit.caller);
        let new_token = token.clone().map(|token| NewPullToken { token, grace });
        let endpoint = self.edit(permit, id, rotate, new_token, describe).await?;
        Ok(viewer
            .view(endpoint, condition)
            .with_secrets(&secret, token.as_ref()))
    }
}
