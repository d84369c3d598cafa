//! What operations require of their callers.
//!
//! Each requirement is a type without values. It is used as the parameter of a permit, so that an
//! operation's signature says which scope it needs.

use tidings_store::Scope;

/// The scopes with which an operation may be called.
pub trait Requirement: Send + Sync + 'static {
    /// The caller must have at least one of these scopes.
    const ANY_OF: &[Scope];
    /// Whether every session meets the requirement, whatever its scopes.
    const ANY_SESSION: bool = false;
}

/// The caller is a user of the organization, or an operator who manages it.
pub enum OrganizationRead {}

impl Requirement for OrganizationRead {
    const ANY_OF: &[Scope] = &[Scope::OperatorManage];
    const ANY_SESSION: bool = true;
}

/// The caller is a user, and so has an inbox, or a key that may use any user's inbox.
pub enum InboxUse {}

impl Requirement for InboxUse {
    const ANY_OF: &[Scope] = &[Scope::InboxManage];
    const ANY_SESSION: bool = true;
}

/// Declares requirements that only a scope can meet, each as `Name: Scope | OtherScope;`.
macro_rules! scope_requirements {
    ($($name:ident: $($scope:ident)|+;)+) => {$(
        pub enum $name {}

        impl Requirement for $name {
            const ANY_OF: &[Scope] = &[$(Scope::$scope),+];
        }
    )+};
}

scope_requirements! {
    WebhookCreate: WebhookCreate;
    WebhookRead: WebhookRead;
    WebhookManage: WebhookManage;
    EventPublish: EventPublish;
    EventRead: EventRead;
    AuditRead: AuditRead;
    ResourceManage: ResourceManage;
    ResourceRead: ResourceManage | WebhookRead | EventRead;
    SourceManage: SourceManage;
    SessionCreate: SessionCreate;
    MetricsRead: MetricsRead;
    OperatorManage: OperatorManage;
}
