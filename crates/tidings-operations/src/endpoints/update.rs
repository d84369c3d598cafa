//! Changing an endpoint's settings.

use std::collections::BTreeSet;

use tidings_engine::{EndpointId, EndpointType, ErrorCode, ResourceId, filter::Filter};
use tidings_events::{
    error::{Error, FieldErrors, Result, both},
    input::Patch,
    report::SystemEvent,
};
use tidings_pipeline::change::Change;
use tidings_store::{Endpoint, Stored};

use super::{
    BacklogCount, EndpointPatch, EndpointView, Endpoints,
    check::PatchTarget,
    check_may_direct, combinations, find, is_sending, last_sequence, object_state,
    pull_token::{self, NewPullToken},
    url_change,
    view::Viewer,
};
use crate::access::{Caller, WebhookManage, Within};

/// The command to change an endpoint's settings.
pub struct UpdateEndpoint {
    pub patch: EndpointPatch,
    pub immutable: ImmutableFields,
    /// If this is given, the update fails unless the endpoint still has this
    /// [revision](EndpointView::revision).
    pub expected_revision: Option<i64>,
}

impl From<EndpointPatch> for UpdateEndpoint {
    fn from(patch: EndpointPatch) -> Self {
        Self {
            patch,
            immutable: ImmutableFields::default(),
            expected_revision: None,
        }
    }
}

/// What a caller gave for the fields that an update cannot change.
///
/// A caller may send back an endpoint that it has read, so it may restate the id, the type and the resource.
/// Other values are rejected, together with whatever else is wrong with the update.
#[derive(Default)]
pub struct ImmutableFields {
    pub id: Option<EndpointId>,
    pub endpoint_type: Option<EndpointType>,
    /// One entry for each name under which the caller gave the resource.
    pub resources: Vec<RestatedResource>,
    /// Whether the caller gave a signing secret, which only a rotation can set.
    pub has_secret: bool,
}

/// The resource that a caller says an endpoint has.
pub struct RestatedResource {
    /// `None` says that the endpoint belongs to the whole organization.
    pub id: Option<ResourceId>,
    /// The name under which a difference is reported.
    pub field: &'static str,
}

impl Endpoints {
    /// Changes an endpoint's settings. The result has its health and backlog as they were just
    /// before the change.
    pub async fn update(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        command: UpdateEndpoint,
        backlog_count: BacklogCount,
    ) -> Result<EndpointView> {
        let UpdateEndpoint {
            mut patch,
            immutable,
            expected_revision,
        } = command;

        // The patch is checked before the change begins, because a host name cannot be resolved
        // inside a transaction.
        let (current, condition) = self
            .find_with_condition(&permit, id.clone(), backlog_count)
            .await?;
        let unchanged_url = url_change::take_if_unchanged(&mut patch, &current, &self.vault);
        self.check_update(&patch, &immutable, &current).await?;
        if patch.url.value().is_some() {
            self.check_may_redirect_backlog(&permit.caller, &current)
                .await?;
        }

        // Another request may change the URL before this change begins. A header that this patch
        // sets must still go to the URL that this patch names, so the URL is put back.
        if let Some(url) = unchanged_url {
            patch.url = Patch::Value(url);
        }

        let caller = permit.caller.clone();
        let apply = move |endpoint: &mut Endpoint, change: &Change| {
            check_revision(endpoint, expected_revision)?;
            apply_update(patch, endpoint, &caller, change)
        };
        let viewer = Viewer::new(&self.vault, &self.clock, &permit.caller);
        let endpoint = self.edit(permit, id, apply, None, describe_update).await?;
        Ok(viewer.view(endpoint, condition))
    }

    /// Finds every invalid field of a patch, and changes nothing.
    pub async fn check_changes(
        &self,
        permit: &Within<WebhookManage>,
        id: EndpointId,
        patch: &EndpointPatch,
    ) -> Result<()> {
        let (current, _) = self
            .find_with_condition(permit, id, BacklogCount::Skip)
            .await?;
        let checked_fields = self
            .check_update(patch, &ImmutableFields::default(), &current)
            .await;
        let checked_header =
            url_change::check_auth_header(patch, &current, &permit.caller, &self.settings.get());
        both(checked_fields, checked_header)?;
        Ok(())
    }

    async fn check_update(
        &self,
        patch: &EndpointPatch,
        immutable: &ImmutableFields,
        current: &Endpoint,
    ) -> Result<()> {
        let mut errors = FieldErrors::default();
        immutable.check(&mut errors, current);
        errors.require(
            current.is_pull() || !patch.url.is_null(),
            "url",
            "is required",
        );
        errors.require(!patch.event_types.is_null(), "eventTypes", "is required");

        self.check_patch(&mut errors, patch, PatchTarget::Existing(current))
            .await?;
        errors.into_result()
    }

    /// Rejects a new URL or pull token for a caller who may not see `system.` events while any are in the
    /// endpoint's backlog, since that would hand them over.
    pub(super) async fn check_may_redirect_backlog(
        &self,
        caller: &Caller,
        endpoint: &Stored<Endpoint>,
    ) -> Result<()> {
        if caller.delivery_visibility().system_events {
            return Ok(());
        }

        let organization = endpoint.organization;
        let serial = endpoint.serial();
        let has_system_waiting = self
            .long_reads
            .read(organization, async move |tx| {
                Ok(tx.has_system_waiting(organization, serial).await?)
            })
            .await?;
        if has_system_waiting {
            return Err(Error::Forbidden(
                "`system.` events are waiting for it, so a new URL or token needs the scope audit:read"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Runs a change in which `apply` edits the endpoint. `describe` makes the `system.` event from
    /// the endpoint before and after.
    pub(super) async fn edit(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        apply: impl FnOnce(&mut Endpoint, &Change) -> Result<()> + Send + 'static,
        new_token: Option<NewPullToken>,
        describe: impl FnOnce(&Stored<Endpoint>, &Stored<Endpoint>) -> SystemEvent + Send + 'static,
    ) -> Result<Stored<Endpoint>> {
        let organization = permit.organization;
        self.changes
            .run(organization, async move |change| {
                let revision = change.revise(organization).await?;
                let before = find(&change, &permit.caller, organization, &id).await?;
                check_may_direct(&permit.caller, &before)?;

                let mut endpoint = before.clone();
                apply(&mut endpoint, &change)?;
                check_may_direct(&permit.caller, &endpoint)?;

                if !has_same_subscription(&before, &endpoint) {
                    endpoint.subscribed_after = last_sequence(&change, organization).await?;
                }
                if endpoint.active && !before.active {
                    endpoint.reactivated_after = last_sequence(&change, organization).await?;
                }
                endpoint.revision = revision;
                endpoint.updated_at = change.now;
                change.update(&endpoint).await?;
                if endpoint.sealed_url != before.sealed_url {
                    change.keep_earlier_url(&before).await?;
                }
                if let Some(NewPullToken { token, grace }) = &new_token {
                    pull_token::replace(&change, &endpoint, token, *grace).await?;
                }

                let report = describe(&before, &endpoint);
                change.report(organization, Some(permit.caller.author()), report);

                if !endpoint.active {
                    let reason = ErrorCode::EndpointInactive;
                    change
                        .give_up(organization, Some(endpoint.serial()), reason, revision)
                        .await?;
                }
                Ok(endpoint)
            })
            .await
    }
}

impl ImmutableFields {
    fn check(&self, errors: &mut FieldErrors, current: &Endpoint) {
        if let Some(id) = &self.id {
            errors.require(*id == current.id, "id", "cannot be changed");
        }
        if self
            .endpoint_type
            .is_some_and(|given| given != current.endpoint_type)
        {
            errors.add("type", "cannot be changed; create another endpoint instead");
        }
        if self.has_secret {
            errors.add(
                "secret",
                "is changed with POST /api/webhooks/{id}/rotate-secret",
            );
        }
        for resource in &self.resources {
            if resource.id != current.resource_id {
                errors.add(
                    resource.field,
                    "cannot be changed; create another endpoint instead",
                );
            }
        }
    }
}

fn check_revision(endpoint: &Endpoint, expected: Option<i64>) -> Result<()> {
    if expected.is_some_and(|revision| revision != endpoint.revision) {
        return Err(Error::Conflict(
            "The endpoint was changed at the same moment, so nothing was saved. Save again".into(),
        ));
    }
    Ok(())
}

/// Applies a checked patch to the endpoint as the change's own transaction has read it.
fn apply_update(
    mut patch: EndpointPatch,
    endpoint: &mut Endpoint,
    caller: &Caller,
    change: &Change,
) -> Result<()> {
    url_change::take_if_unchanged(&mut patch, endpoint, change.vault());
    url_change::check_auth_header(&patch, endpoint, caller, &change.settings())?;

    // Another request may have changed the endpoint since the patch was checked.
    let format = patch.resulting_format(Some(endpoint), &change.settings())?;
    let mut errors = FieldErrors::default();
    combinations::check(
        &mut errors,
        &patch,
        Some(endpoint),
        endpoint.endpoint_type,
        format,
    );
    errors.into_result()?;

    let has_new_url = patch.url.value().is_some();
    let was_sending = is_sending(endpoint);
    patch.apply(endpoint, &change.settings(), change.vault())?;
    if endpoint.active {
        endpoint.disabled_reason = None;
    }

    // In a new generation, the receiver's earlier failures no longer count against the endpoint.
    let is_resumed = !was_sending && is_sending(endpoint);
    if has_new_url || is_resumed {
        endpoint.generation += 1;
    }
    Ok(())
}

/// Describes an update for its `system.` event. The header's value and the whole URL are secret, so
/// a comparison of the two states alone could miss that they have changed.
fn describe_update(before: &Stored<Endpoint>, after: &Stored<Endpoint>) -> SystemEvent {
    let has_new_header =
        after.auth_header_value.is_some() && after.auth_header_value != before.auth_header_value;
    let mut report = SystemEvent::saved(Some(&object_state(before)), &object_state(after))
        .with_hidden_change("authHeader", has_new_header);
    if after.sealed_url != before.sealed_url {
        report = report.with_masked_change("url", &before.masked_url, &after.masked_url);
    }
    report
}

/// Compares two subscriptions without regard to order, because a client may keep their lists as
/// sets and send them back in another order.
fn has_same_subscription(before: &Endpoint, after: &Endpoint) -> bool {
    let types_before = BTreeSet::from_iter(before.event_types.iter());
    let types_after = BTreeSet::from_iter(after.event_types.iter());

    let no_filter = Filter::default();
    let filter_before = before.event_filter.as_deref().unwrap_or(&no_filter);
    let filter_after = after.event_filter.as_deref().unwrap_or(&no_filter);

    types_before == types_after && filter_before.is_equivalent(filter_after)
}
