//! A user's inbox. A session reaches its own, and `inbox:manage` anyone's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidings_engine::{ItemId, Time, routing::EventType};
use tidings_events::{
    error::{Error, Findings, Result},
    input::{MAX_USER_ID, ReadOnly},
};
use tidings_pipeline::{clock::Clock, long_reads::LongReads, quota::Quota};
use tidings_store::{
    Inbox, InboxItem, InboxSelection, Notification, Page, PageRequest, Role, Scope, Store,
    StoreError, Tone, Tx,
};
use utoipa::{IntoParams, ToSchema};

use super::access::{InboxUse, Within};
use crate::query::Narrowing;

#[derive(Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Whose {
    /// Required with a key. A session has its own.
    user_id: Option<String>,
    /// With `userId`: this role's items too.
    #[param(value_type = Option<String>, pattern = "^(admin|member|viewer)$")]
    role: Option<Role>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Which {
    /// `true`: only those that are unread.
    unread: Option<bool>,
    /// `true`: those that are archived, in place of the others.
    archived: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemFields {
    read: Option<bool>,
    archived: Option<bool>,
    #[serde(rename = "id")]
    #[schema(read_only, value_type = Option<String>)]
    _id: ReadOnly,
    #[serde(rename = "sequence")]
    #[schema(read_only, value_type = Option<i64>)]
    _sequence: ReadOnly,
    #[serde(rename = "type")]
    #[schema(read_only, value_type = Option<String>)]
    _type: ReadOnly,
    #[serde(rename = "title")]
    #[schema(read_only, value_type = Option<String>)]
    _title: ReadOnly,
    #[serde(rename = "body")]
    #[schema(read_only, value_type = Option<String>)]
    _body: ReadOnly,
    #[serde(rename = "url")]
    #[schema(read_only, value_type = Option<String>)]
    _url: ReadOnly,
    #[serde(rename = "tone")]
    #[schema(read_only, value_type = Option<String>)]
    _tone: ReadOnly,
    #[serde(rename = "reason")]
    #[schema(read_only, value_type = Option<String>)]
    _reason: ReadOnly,
    #[serde(rename = "readAt")]
    #[schema(read_only, value_type = Option<String>)]
    _read_at: ReadOnly,
    #[serde(rename = "createdAt")]
    #[schema(read_only, value_type = Option<String>)]
    _created_at: ReadOnly,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = InboxItem)]
pub struct ItemView {
    #[schema(value_type = String, format = "uuid")]
    pub id: ItemId,
    /// Of its event, as is `type`.
    pub sequence: i64,
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub event_type: EventType,
    pub title: String,
    pub body: Option<String>,
    pub url: Option<String>,
    /// `info`, `success`, `warning` or `error`.
    #[schema(value_type = String)]
    pub tone: Tone,
    pub reason: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub read_at: Option<Time>,
    pub archived: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Unread {
    /// Of the whole inbox, whatever the filters, without the archive.
    pub unread_count: usize,
}

fn view(
    InboxItem {
        notification,
        read_at,
        is_archived: archived,
        ..
    }: InboxItem,
) -> ItemView {
    let Notification {
        id,
        sequence,
        event_type,
        title,
        body,
        url,
        tone,
        reason,
        accepted_at,
        ..
    } = notification;
    ItemView {
        id,
        sequence,
        event_type,
        title,
        body,
        url,
        tone,
        reason,
        read_at,
        archived,
        created_at: accepted_at,
    }
}

fn inbox(
    Within {
        caller,
        organization,
        ..
    }: &Within<InboxUse>,
    Whose { user_id, role }: Whose,
) -> Result<Inbox> {
    let mut findings = Findings::default();
    findings.text("userId", user_id.as_ref(), 1..=MAX_USER_ID);
    findings.finish()?;
    let own = caller
        .credential()
        .and_then(|session| Some((session.user_id.clone()?, session.role)));
    let asked = match (user_id, &own) {
        (Some(user), own) if own.as_ref().is_none_or(|own| own.0 != user) => (user, role),
        (_, Some((user, own_role))) => (user.clone(), role.or(*own_role)),
        _ => {
            return Err(Error::invalid(
                "userId",
                "is required with a key, to say whose inbox is meant",
            ));
        }
    };
    if own.as_ref() != Some(&asked) && !caller.has(Scope::InboxManage) {
        return Err(Error::Forbidden(
            "Another user's or role's inbox needs the scope inbox:manage".into(),
        ));
    }
    Ok(Inbox::new(
        *organization,
        asked.0,
        asked.1,
        caller.visibility(),
    ))
}

#[derive(Clone)]
pub struct Inboxes {
    pub store: Store,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub writes: InboxWriteQuota,
}

impl Inboxes {
    pub async fn list(
        &self,
        permit: Within<InboxUse>,
        whose: Whose,
        which: Which,
        narrowing: Narrowing,
        page: PageRequest,
    ) -> Result<(Page<ItemView>, Unread)> {
        let (inbox, filter) = (inbox(&permit, whose)?, narrowing.filter(&permit.caller)?);
        let shelf = InboxSelection {
            is_archive: which.archived == Some(true),
            only_unread: which.unread == Some(true),
        };
        self.long_reads
            .read(permit.organization, async move |tx| {
                let unread = Unread {
                    unread_count: tx.unread_count(&inbox).await?,
                };
                Ok((
                    tx.inbox_items(&inbox, shelf, &filter, page)
                        .await?
                        .map(view),
                    unread,
                ))
            })
            .await
    }

    /// Of a session's own inbox.
    pub async fn unread(&self, permit: Within<InboxUse>) -> Result<usize> {
        let inbox = inbox(&permit, Whose::default())?;
        Ok(self
            .store
            .read(async move |tx| tx.unread_count(&inbox).await)
            .await?)
    }

    async fn write<T: Send + 'static, F>(
        &self,
        permit: &Within<InboxUse>,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let turn = self.writes.0.acquire(permit.organization, 1).await?;
        Ok(self
            .store
            .write_secondary(async move |tx| (work(tx).await, drop(turn)).0)
            .await?)
    }

    pub async fn update(
        &self,
        permit: Within<InboxUse>,
        whose: Whose,
        id: ItemId,
        fields: ItemFields,
    ) -> Result<ItemView> {
        let (inbox, now) = (inbox(&permit, whose)?, self.clock.now());
        let item = self
            .write(&permit, async move |tx| {
                tx.mark_inbox_item(&inbox, id, fields.read, fields.archived, now)
                    .await
            })
            .await?;
        item.map(view).ok_or(Error::NotFound("inbox item"))
    }

    pub async fn read_all(&self, permit: Within<InboxUse>, whose: Whose) -> Result<Unread> {
        let (inbox, now) = (inbox(&permit, whose)?, self.clock.now());
        let work = async move |tx: Tx| {
            tx.mark_all_read(&inbox, now).await?;
            tx.unread_count(&inbox).await
        };
        Ok(Unread {
            unread_count: self.write(&permit, work).await?,
        })
    }
}

/// Limits users' marking of their items, which leaves the store to publishers in between.
#[derive(Clone)]
pub struct InboxWriteQuota(Arc<Quota>);

impl Default for InboxWriteQuota {
    fn default() -> Self {
        Self(Quota::new("changes to inboxes waiting", 1, 2).into())
    }
}
