//! Listing a user's inbox, and marking its items as read or archived.
//!
//! A session reaches its own user's inbox with no scope. Any other inbox needs `inbox:manage`.

use std::{ops::ControlFlow, sync::Arc};

use serde::Serialize;
use tidings_engine::{ItemId, Time, routing::EventType};
use tidings_events::{
    error::{Error, FieldErrors, Result},
    input::MAX_USER_ID_CHARACTERS,
};
use tidings_pipeline::{clock::Clock, long_reads::LongReads, quota::Quota};
use tidings_store::{
    Inbox, InboxItem, InboxListing, InboxSelection, Page, PageRequest, Role, Scope, Store,
    StoreError, Tone, Tx,
};
use utoipa::ToSchema;

use crate::{
    access::{InboxUse, Within},
    query::EventQuery,
    stepped_read::read_in_steps,
};

/// Says whose inbox is meant. The default is that of the session's own user, in the session's role.
#[derive(Default)]
pub struct InboxOwner {
    /// Required with a key, which has no user of its own.
    pub user_id: Option<String>,
    /// The items that are addressed to this role are in the inbox too.
    pub role: Option<Role>,
}

/// Says which items of which inbox are listed.
pub struct InboxQuery {
    pub owner: InboxOwner,
    pub selection: InboxSelection,
    /// The filters that an item's event must pass.
    pub events: EventQuery,
}

/// A change to an item's marks. A mark that is `None` stays as it is.
pub struct ItemPatch {
    pub read: Option<bool>,
    pub archived: Option<bool>,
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

impl ItemView {
    fn new(item: InboxItem) -> Self {
        let notification = item.notification;
        Self {
            id: notification.id,
            sequence: notification.sequence,
            event_type: notification.event_type,
            title: notification.title,
            body: notification.body,
            url: notification.url,
            tone: notification.tone,
            reason: notification.reason,
            read_at: item.read_at,
            archived: item.is_archived,
            created_at: notification.accepted_at,
        }
    }
}

/// The operations on users' inboxes.
#[derive(Clone)]
pub struct Inboxes {
    pub store: Store,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub writes: InboxWriteQuota,
}

impl Inboxes {
    /// Returns a page of items, and the number of unread items in the whole inbox.
    pub async fn list(
        &self,
        permit: Within<InboxUse>,
        query: InboxQuery,
        page: PageRequest,
    ) -> Result<(Page<ItemView>, Unread)> {
        let inbox = authorize_inbox(&permit, query.owner)?;
        let filter = query.events.into_filter(&permit.caller)?;
        let selection = query.selection;

        let first_step = async move |tx: Tx| -> Result<_> {
            let listing = tx
                .begin_inbox_listing(inbox, selection, filter, page)
                .await?;
            take_step(tx, listing).await
        };
        read_in_steps(&self.long_reads, permit.organization, first_step, take_step).await
    }

    /// Counts the unread items in a session's own inbox.
    pub async fn unread_count(&self, permit: Within<InboxUse>) -> Result<usize> {
        let inbox = authorize_inbox(&permit, InboxOwner::default())?;
        self.count_unread(&permit, inbox).await
    }

    /// Marks an item as read or archived, or undoes that.
    pub async fn update(
        &self,
        permit: Within<InboxUse>,
        owner: InboxOwner,
        id: ItemId,
        patch: ItemPatch,
    ) -> Result<ItemView> {
        let inbox = authorize_inbox(&permit, owner)?;
        let now = self.clock.now();

        let mark = async move |tx: Tx| {
            tx.mark_inbox_item(&inbox, id, patch.read, patch.archived, now)
                .await
        };
        let item = self.write(&permit, mark).await?;
        item.map(ItemView::new).ok_or(Error::NotFound("inbox item"))
    }

    /// Marks every item of an inbox as read.
    pub async fn mark_all_read(
        &self,
        permit: Within<InboxUse>,
        owner: InboxOwner,
    ) -> Result<Unread> {
        self.mark_read_through(permit, owner, i64::MAX).await
    }

    /// Marks the items up to a sequence as read. Any that have come since stay unread.
    pub async fn mark_read_through(
        &self,
        permit: Within<InboxUse>,
        owner: InboxOwner,
        sequence: i64,
    ) -> Result<Unread> {
        let inbox = authorize_inbox(&permit, owner)?;
        let now = self.clock.now();

        let mut is_done = false;
        while !is_done {
            let inbox = inbox.clone();
            let mark = async move |tx: Tx| tx.mark_all_read(&inbox, sequence, now).await;
            is_done = self.write(&permit, mark).await?;
        }

        let unread_count = self.count_unread(&permit, inbox).await?;
        Ok(Unread { unread_count })
    }

    /// Counts an inbox's unread items. That is a long read, since a user may have very many marks.
    async fn count_unread(&self, permit: &Within<InboxUse>, inbox: Inbox) -> Result<usize> {
        let count = async move |tx: Tx| -> Result<usize> { Ok(tx.unread_count(&inbox).await?) };
        self.long_reads.read(permit.organization, count).await
    }

    /// Runs `work` in a write transaction, within the [`InboxWriteQuota`].
    async fn write<T: Send + 'static, F>(
        &self,
        permit: &Within<InboxUse>,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let quota_permit = self.writes.0.acquire(permit.organization, 1).await?;
        let output = self
            .store
            .on_behalf_of(permit.organization)
            .write_secondary(async move |tx| {
                // The permit is held until the work ends, even if the caller has gone.
                let _quota_permit = quota_permit;
                work(tx).await
            })
            .await?;
        Ok(output)
    }
}

/// Takes one step of the search for a page.
async fn take_step(
    tx: Tx,
    mut listing: InboxListing,
) -> Result<ControlFlow<(Page<ItemView>, Unread), InboxListing>> {
    let Some(items) = tx.continue_inbox_listing(&mut listing).await? else {
        return Ok(ControlFlow::Continue(listing));
    };
    let unread_count = tx.unread_count(listing.inbox()).await?;
    let page = items.map(ItemView::new);
    Ok(ControlFlow::Break((page, Unread { unread_count })))
}

/// Works out which inbox `owner` means, and checks that the caller may use it.
fn authorize_inbox(permit: &Within<InboxUse>, owner: InboxOwner) -> Result<Inbox> {
    let mut errors = FieldErrors::default();
    errors.check_text("userId", owner.user_id.as_ref(), 1..=MAX_USER_ID_CHARACTERS);
    errors.into_result()?;

    let caller = &permit.caller;
    let credential = caller.credential();
    let session_user = credential.and_then(|session| session.user_id.as_ref());
    let session_role = credential.and_then(|session| session.role);

    let Some(user_id) = owner.user_id.or_else(|| session_user.cloned()) else {
        return Err(Error::invalid(
            "userId",
            "is required with a key, to say whose inbox is meant",
        ));
    };
    let is_session_user = session_user == Some(&user_id);
    let role = if is_session_user {
        owner.role.or(session_role)
    } else {
        owner.role
    };

    let is_own_inbox = is_session_user && role == session_role;
    if !is_own_inbox && !caller.has(Scope::InboxManage) {
        return Err(Error::Forbidden(
            "Another user's or role's inbox needs the scope inbox:manage".into(),
        ));
    }
    Ok(Inbox::new(
        permit.organization,
        user_id,
        role,
        caller.visibility(),
    ))
}

/// Lets each organization have one write of inbox marks at a time in the store's write queue.
#[derive(Clone)]
pub struct InboxWriteQuota(Arc<Quota>);

impl InboxWriteQuota {
    const MAX_PER_ORGANIZATION: usize = 1;
    const MAX_TOTAL: usize = 64;
}

impl Default for InboxWriteQuota {
    fn default() -> Self {
        let quota = Quota::new(
            "changes to inboxes waiting",
            Self::MAX_PER_ORGANIZATION,
            Self::MAX_TOTAL,
        );
        Self(Arc::new(quota))
    }
}
