//! What operations require of their callers.
//!
//! Each requirement is a type without values. It is used as the parameter of a permit, so that an
//! operation's signature says which scope it needs.

use tidings_store::Scope;

/// The scopes with which an operation may be called.
pub trait Requirement: Send + Sync + 'static {
    /// The caller must have at least one of these scopes.
    const ANY_OF: &[Scope];
    /// A scope that the caller must have besides.
    const ALSO: Option<Scope> = None;
    /// Whether every session meets the requirement, whatever its scopes.
    const ANY_SESSION: bool = false;

    /// Whether the operations cover the whole organization, and so are closed to a credential that is
    /// narrowed to some resources.
    const WHOLE_ORGANIZATION: bool = false;
}

/// The caller is a user of the organization, or an operator who may look at it.
pub enum OrganizationRead {}

impl Requirement for OrganizationRead {
    const ANY_OF: &[Scope] = OperatorRead::ANY_OF;
    const ANY_SESSION: bool = true;
}

/// The caller is a user, and so has an inbox, or a key that may use any user's inbox.
pub enum InboxUse {}

impl Requirement for InboxUse {
    const ANY_OF: &[Scope] = &[Scope::InboxManage];
    const ANY_SESSION: bool = true;
}

/// The caller may look at every organization, and read events.
pub enum OperatorEventRead {}

impl Requirement for OperatorEventRead {
    const ANY_OF: &[Scope] = OperatorRead::ANY_OF;
    const ALSO: Option<Scope> = Some(Scope::EventRead);
}

/// The caller may work as a pull endpoint's worker, with no token of that endpoint's.
pub enum PullWork {}

impl Requirement for PullWork {
    const ANY_OF: &[Scope] = &[Scope::WebhookManage];
    const ALSO: Option<Scope> = Some(Scope::EventRead);
}

/// Declares requirements that only a scope can meet, each as `Name: Scope | OtherScope;`, and
/// all with one value of [`Requirement::WHOLE_ORGANIZATION`].
macro_rules! scope_requirements {
    (whole_organization: $whole:literal, $($name:ident: $($scope:ident)|+;)+) => {$(
        pub enum $name {}

        impl Requirement for $name {
            const ANY_OF: &[Scope] = &[$(Scope::$scope),+];
            const WHOLE_ORGANIZATION: bool = $whole;
        }
    )+};
}

scope_requirements! {
    whole_organization: true,
    AuditRead: AuditRead;
    EventErase: EventErase;
    SourceManage: SourceManage;
    UsageRead: WebhookRead;
}

scope_requirements! {
    whole_organization: false,
    WebhookCreate: WebhookCreate;
    WebhookRead: WebhookRead;
    WebhookManage: WebhookManage;
    EventPublish: EventPublish;
    EventRead: EventRead;
    FeedRead: FeedRead | EventRead;
    InboxManage: InboxManage;
    ResourceManage: ResourceManage;
    ResourceRead: ResourceManage | WebhookRead | EventRead;
    SessionCreate: SessionCreate;
    MetricsRead: MetricsRead;
    OperatorRead: OperatorRead | OperatorManage;
    OperatorManage: OperatorManage;
}
