//! Building the operations that callers can ask for.

use std::sync::Arc;

use secrecy::SecretString;
use tidings_http::{HttpSettings, ServerSentEvents, Services};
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
    export_quota::ExportQuota,
    hold::HoldControl,
    inbox::Inboxes,
    metrics::{Monitoring, ReadProbe},
    organizations::Organizations,
    outbox::OutboxGuard,
    plans::Plans,
    pull::Pulling,
    replays::Replays,
    resources::Resources,
    sources::{Sources, ingest::Ingest},
    stream::Streams,
    test_sends::TestSends,
    usage::Usage,
};
use tidings_pipeline::{cache::AccessCache, write_probe::WriteProbe};
use tidings_store::{Outbox, PostgresUrl};

use super::node::Node;

pub(super) fn build(
    node: &Node,
    http: HttpSettings,
    outbox_url: Option<PostgresUrl>,
    operator_key: &SecretString,
    max_connections: usize,
) -> Services {
    // These are used by other operations too.
    let access = Arc::new(Access::new(
        operator_key,
        node.store.clone(),
        node.long_reads.clone(),
        node.clock.clone(),
        node.hold.clone(),
        &node.caches.access,
        max_connections,
    ));
    let passes = Arc::new(Passes {
        store: node.store.clone(),
        clock: node.clock.clone(),
        vault: node.vault.clone(),
        access: access.clone(),
        public_url: http.public_url.clone(),
    });
    let publishing = Arc::new(Publishing {
        long_reads: node.long_reads.clone(),
        catalog: node.catalog.clone(),
        committer: node.committer.clone(),
        parser: Arc::default(),
    });
    let exports = ExportQuota::default();
    // Scrapes have a connection of their own, so that they do not hold up the drain.
    let scraped_outbox = outbox_url.as_ref().map(|url| Arc::new(Outbox::new(url)));
    let outbox_guard = OutboxGuard {
        url: outbox_url,
        store: node.store.clone(),
        hold: node.hold.clone(),
    };

    Services {
        audit_log: Arc::new(AuditLog {
            long_reads: node.long_reads.clone(),
            readers: node.readers.clone(),
            vault: node.vault.clone(),
            access: access.clone(),
            live: node.live.clone(),
            exports: exports.clone(),
        }),
        clock_control: Arc::new(ClockControl {
            store: node.store.clone(),
            clock: node.clock.clone(),
        }),
        deliveries: Arc::new(Deliveries {
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            settings: node.settings.clone(),
        }),
        endpoint_reports: Arc::new(EndpointReports {
            long_reads: node.long_reads.clone(),
            clock: node.clock.clone(),
            hold: node.hold.clone(),
            settings: node.settings.clone(),
            vault: node.vault.clone(),
            directory: node.directory.clone(),
        }),
        endpoints: Arc::new(Endpoints {
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            clock: node.clock.clone(),
            settings: node.settings.clone(),
            vault: node.vault.clone(),
            catalog: node.catalog.clone(),
            transport: node.transport.clone(),
        }),
        erasures: Arc::new(Erasures {
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            catalog: node.catalog.clone(),
            readers: node.readers.clone(),
        }),
        event_types: Arc::new(EventTypes {
            store: node.store.clone(),
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            catalog: node.catalog.clone(),
        }),
        hold_control: Arc::new(HoldControl {
            store: node.store.clone(),
            changes: node.changes.clone(),
            installation: node.installation.clone(),
        }),
        inboxes: Arc::new(Inboxes {
            store: node.store.clone(),
            long_reads: node.long_reads.clone(),
            clock: node.clock.clone(),
            readers: node.readers.clone(),
            writes: Default::default(),
        }),
        ingest: Arc::new(Ingest {
            access: access.clone(),
            long_reads: node.long_reads.clone(),
            clock: node.clock.clone(),
            hold: node.hold.clone(),
            settings: node.settings.clone(),
            vault: node.vault.clone(),
            senders: AccessCache::new(&node.caches.access),
            publishing: publishing.clone(),
            metrics: node.metrics.clone(),
        }),
        keys: Arc::new(ApiKeys {
            store: node.store.clone(),
            changes: node.changes.clone(),
            clock: node.clock.clone(),
            settings: node.settings.clone(),
            access: access.clone(),
        }),
        monitoring: Arc::new(Monitoring {
            store: node.store.clone(),
            clock: node.clock.clone(),
            cluster: node.cluster.clone(),
            hold: node.hold.clone(),
            dispatcher: node.dispatcher.clone(),
            metrics: node.metrics.clone(),
            scrapes: Default::default(),
            read_probe: ReadProbe::new(node.store.clone()),
            write_probe: Arc::new(WriteProbe::new(node.store.clone(), node.metrics.clone())),
            outbox: scraped_outbox,
        }),
        organizations: Arc::new(Organizations {
            store: node.store.clone(),
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            settings: node.settings.clone(),
            outbox: outbox_guard,
        }),
        plans: Arc::new(Plans {
            store: node.store.clone(),
            changes: node.changes.clone(),
        }),
        pulling: Arc::new(Pulling {
            access: access.clone(),
            long_reads: node.long_reads.clone(),
            clock: node.clock.clone(),
            live: node.live.clone(),
            signals: node.pull_signals.clone(),
            leasing: node.leasing.clone(),
        }),
        replays: Arc::new(Replays {
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            clock: node.clock.clone(),
            settings: node.settings.clone(),
            catalog: node.catalog.clone(),
        }),
        resources: Arc::new(Resources {
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            catalog: node.catalog.clone(),
        }),
        sessions: Arc::new(Sessions {
            store: node.store.clone(),
            changes: node.changes.clone(),
            clock: node.clock.clone(),
            access: access.clone(),
            passes: passes.clone(),
        }),
        sources: Arc::new(Sources {
            long_reads: node.long_reads.clone(),
            changes: node.changes.clone(),
            clock: node.clock.clone(),
            public_url: http.public_url.clone(),
            vault: node.vault.clone(),
        }),
        streams: Arc::new(Streams {
            long_reads: node.long_reads.clone(),
            clock: node.clock.clone(),
            catalog: node.catalog.clone(),
            live: node.live.clone(),
            access: access.clone(),
            directory: node.directory.clone(),
            frames: Default::default(),
            framing: &ServerSentEvents,
        }),
        test_sends: Arc::new(TestSends {
            changes: node.changes.clone(),
            clock: node.clock.clone(),
            catalog: node.catalog.clone(),
            hold: node.hold.clone(),
            sender: node.sender.clone(),
        }),
        usage: Arc::new(Usage {
            long_reads: node.long_reads.clone(),
            clock: node.clock.clone(),
            access: access.clone(),
            exports,
        }),
        access,
        passes,
        publishing,
        clock: node.clock.clone(),
        hold: node.hold.clone(),
        http: http.into(),
        settings: node.settings.clone(),
        uploads: Arc::default(),
    }
}
