//! Creating an endpoint.

use secrecy::SecretString;
use tidings_engine::{EndpointId, EndpointType, OrganizationSerial};
use tidings_events::{
    error::{Error, FieldErrors, Result, both},
    input::NamedResource,
    report::SystemEvent,
};
use tidings_pipeline::change::Change;
use tidings_store::{EncryptedColumn, Endpoint, EndpointCondition, Json, Tx};
use uuid::Uuid;

use super::{
    EndpointPatch, EndpointView, Endpoints,
    check::{self, PatchTarget},
    check_may_direct, generate_secret, last_sequence, object_state,
    patch::scheme_names,
    pull_token, require_plan_with_webhooks,
    view::Viewer,
};
use crate::access::{Caller, WebhookCreate, Within};

/// The command to create an endpoint.
pub struct CreateEndpoint {
    /// The caller's own id for the endpoint. By default one is generated.
    pub id: Option<EndpointId>,
    pub endpoint_type: EndpointType,
    /// Narrows the endpoint to the events of one resource, for good.
    pub resource: Option<NamedResource>,
    /// The caller's own signing secret. By default one is generated.
    pub secret: Option<SecretString>,
    /// What to set over the defaults. It must have event types, and for a webhook a URL.
    pub patch: EndpointPatch,
}

impl Endpoints {
    /// Creates an endpoint. The result has its signing secret and a pull endpoint's token, which are not shown again.
    pub async fn create(
        &self,
        permit: Within<WebhookCreate>,
        command: CreateEndpoint,
    ) -> Result<EndpointView> {
        self.check_create(&permit.caller, &command).await?;

        let CreateEndpoint {
            id,
            endpoint_type,
            resource,
            secret,
            patch,
        } = command;
        let id = id.unwrap_or_else(|| Uuid::now_v7().into());
        let secret = secret.unwrap_or_else(generate_secret);
        let organization = permit.organization;

        self.changes
            .run(organization, async move |change| {
                let revision = change.revise(organization).await?;
                check_id_is_free(&change, organization, &id).await?;
                check_endpoint_limit(&change, organization).await?;
                if let Some(resource) = &resource {
                    check_resource_exists(&change, organization, resource).await?;
                }

                let format = patch.resulting_format(None, &change.settings())?;
                let default_schemes = change.settings().schemes_for(format);
                let secret_location = EncryptedColumn::SigningSecret.at(organization, &id);
                let encrypted_secret = change.vault().encrypt(&secret, secret_location);
                let mut endpoint = Endpoint {
                    revision,
                    subscribed_after: last_sequence(&change, organization).await?,
                    resource_id: resource.map(|resource| resource.id),
                    format: format.as_str().into(),
                    signatures: Json(scheme_names(default_schemes)),
                    ..Endpoint::new(
                        organization,
                        id,
                        endpoint_type,
                        encrypted_secret,
                        change.now,
                    )
                };
                patch.apply(&mut endpoint, &change.settings(), change.vault())?;
                check_may_direct(&permit.caller, &endpoint)?;

                let endpoint = change.create_endpoint(endpoint).await?;
                let report = SystemEvent::saved(None, &object_state(&endpoint));
                change.report(organization, Some(permit.caller.author()), report);

                let token = endpoint.is_pull().then(pull_token::generate);
                if let Some(token) = &token {
                    pull_token::add(&change, &endpoint, token).await?;
                }

                let viewer = Viewer::new(change.vault(), change.clock(), &permit.caller);
                let view = viewer.view(endpoint, EndpointCondition::default());
                Ok(view.with_secrets(&secret, token.as_ref()))
            })
            .await
    }

    /// Finds every invalid field of a command, and creates nothing.
    pub async fn check_new(
        &self,
        permit: &Within<WebhookCreate>,
        command: &CreateEndpoint,
    ) -> Result<()> {
        let checked_fields = self.check_create(&permit.caller, command).await;
        let resource = command
            .resource
            .clone()
            .filter(|resource| permit.caller.reaches(Some(&resource.id)));
        let Some(resource) = resource else {
            return checked_fields;
        };

        let organization = permit.organization;
        let check_resource =
            async move |tx: Tx| check_resource_exists(&tx, organization, &resource).await;
        let checked_resource = self.long_reads.read(organization, check_resource).await;
        both(checked_fields, checked_resource)?;
        Ok(())
    }

    async fn check_create(&self, caller: &Caller, command: &CreateEndpoint) -> Result<()> {
        caller.require_reach(command.resource.as_ref().map(|resource| &resource.id))?;

        let patch = &command.patch;
        let mut errors = FieldErrors::default();
        match command.endpoint_type {
            EndpointType::Webhook => {
                errors.require(patch.url.value().is_some(), "url", "is required")
            }
            EndpointType::Pull => pull_token::check_may_get(caller)?,
        }
        errors.require(
            patch.event_types.value().is_some(),
            "eventTypes",
            "is required",
        );
        check::secret(&mut errors, command.secret.as_ref());

        let target = PatchTarget::New {
            endpoint_type: command.endpoint_type,
            has_resource: command.resource.is_some(),
        };
        self.check_patch(&mut errors, patch, target).await?;
        errors.into_result()
    }
}

async fn check_id_is_free(
    change: &Change,
    organization: OrganizationSerial,
    id: &EndpointId,
) -> Result<()> {
    if change.endpoint(organization, id).await?.is_some() {
        return Err(Error::Conflict(format!(
            "An endpoint with the id `{id}` exists"
        )));
    }
    Ok(())
}

/// Checks that the organization's plan allows one more endpoint. The change has locked the stream,
/// so concurrent requests count one after the other.
async fn check_endpoint_limit(change: &Change, organization: OrganizationSerial) -> Result<()> {
    let plan = require_plan_with_webhooks(change, organization).await?;
    let Some(limit) = plan.and_then(|plan| plan.max_endpoints) else {
        return Ok(());
    };
    if change.endpoint_count(organization).await? >= limit {
        return Err(Error::EndpointLimit(limit));
    }
    Ok(())
}

async fn check_resource_exists(
    tx: &Tx,
    organization: OrganizationSerial,
    resource: &NamedResource,
) -> Result<()> {
    match tx.resource(organization, &resource.id).await? {
        Some(stored) if !stored.deleted => Ok(()),
        _ => Err(resource.unknown_error()),
    }
}
