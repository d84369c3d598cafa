//! The state of the API's router and of the console's. A handler asks for just the operations that
//! it calls, as in `State(plans): State<Arc<Plans>>`.

use std::sync::Arc;

use axum::extract::FromRef;
use tidings_operations::{
    access::Access,
    audit::AuditLog,
    clock::ClockControl,
    credentials::{keys::ApiKeys, passes::Passes, sessions::Sessions},
    deliveries::Deliveries,
    endpoints::{Endpoints, reports::EndpointReports},
    erasures::Erasures,
    event_types::EventTypes,
    events::Publishing,
    hold::HoldControl,
    inbox::Inboxes,
    metrics::Monitoring,
    organizations::Organizations,
    plans::Plans,
    pull::Pulling,
    replays::Replays,
    resources::Resources,
    sources::{Sources, ingest::Ingest},
    stream::Streams,
    test_sends::TestSends,
    usage::Usage,
};
use tidings_pipeline::{clock::Clock, hold::StoreHold, look::Logo, settings::CurrentSettings};

use crate::uploads::Uploads;

/// The settings that say how browsers and other callers reach this node.
pub struct HttpSettings {
    /// The base of the links that Tidings hands out, with no slash at its end.
    pub public_url: Arc<str>,
    /// The sites that may frame the console and call the API from a browser.
    pub embed_origins: Vec<String>,
    pub logo: Option<Logo>,
}

/// Declares [`Services`], and lets a handler ask for each of its fields by type.
macro_rules! services {
    ($($field:ident: $type:ty,)+) => {
        /// Everything that handlers use: the operations, and the state that they share.
        pub struct Services {
            $(pub $field: $type,)+
        }

        $(impl FromRef<HttpState> for $type {
            fn from_ref(state: &HttpState) -> Self {
                state.0.$field.clone()
            }
        })+
    };
}

services! {
    access: Arc<Access>,
    audit_log: Arc<AuditLog>,
    clock_control: Arc<ClockControl>,
    deliveries: Arc<Deliveries>,
    endpoint_reports: Arc<EndpointReports>,
    endpoints: Arc<Endpoints>,
    erasures: Arc<Erasures>,
    event_types: Arc<EventTypes>,
    hold_control: Arc<HoldControl>,
    inboxes: Arc<Inboxes>,
    ingest: Arc<Ingest>,
    keys: Arc<ApiKeys>,
    monitoring: Arc<Monitoring>,
    organizations: Arc<Organizations>,
    passes: Arc<Passes>,
    plans: Arc<Plans>,
    publishing: Arc<Publishing>,
    pulling: Arc<Pulling>,
    replays: Arc<Replays>,
    resources: Arc<Resources>,
    sessions: Arc<Sessions>,
    sources: Arc<Sources>,
    streams: Arc<Streams>,
    test_sends: Arc<TestSends>,
    usage: Arc<Usage>,

    clock: Clock,
    hold: StoreHold,
    http: Arc<HttpSettings>,
    settings: CurrentSettings,
    uploads: Arc<Uploads>,
}

/// The router's state. It wraps [`Services`] so that this crate may implement `FromRef` for it.
#[derive(Clone)]
pub(crate) struct HttpState(pub Arc<Services>);
