//! The audit log's entries. The program chains and checks them.

use std::{collections::BTreeSet, ops::RangeInclusive};

use tidings_engine::{OrganizationSerial, Partitions, Time};

use super::{EventFilter, Order, filter::Picker};
use crate::{
    PAGE_BYTES, Page, PageRequest, Record, Result, Tx,
    sql::{Each, Param, params, record},
};

record! {
    /// Its texts are read as they are, so that an entry which was tampered with can still be
    /// checked and shown.
    pub struct AuditEntry in "audit_entries" {
        pub organization: OrganizationSerial,
        pub sequence: i64,
        pub accepted_at: Time,
        pub time: Time,
        pub event_id: String,
        pub event_type: String,
        pub resource_id: Option<String>,
        pub subject: Option<String>,
        pub actor_id: Option<String>,
        /// JSON, as are `target` and `changes`.
        pub actor: String,
        pub target: Option<String>,
        pub outcome: String,
        pub changes: Option<String>,
        pub hash: String,
    }
}

impl Tx {
    pub async fn add_audit_entries(&self, entries: &[AuditEntry]) -> Result<()> {
        let rows = entries.iter().map(Record::values).collect();
        // A row that was planted there breaks the chain, and must not also stop the reader.
        self.execute_each(
            &(AuditEntry::insert_into("audit_entries", &[]) + " ON CONFLICT DO NOTHING"),
            rows,
        )
        .await
        .map(drop)
    }

    /// The first `limit` from `first` on, or fewer if they are large.
    pub async fn audit_chain(
        &self,
        organization: OrganizationSerial,
        first: i64,
        limit: usize,
    ) -> Result<Page<AuditEntry>> {
        let sql = format!(
            "SELECT {} FROM audit_entries WHERE organization = ?1 AND sequence >= ?2 ORDER BY sequence LIMIT ?3",
            AuditEntry::select_list()
        );
        self.page(
            &sql,
            params![organization, first, limit + 1],
            PageRequest::first(limit),
            |it: &AuditEntry| it.sequence,
        )
        .await
    }

    pub async fn audit_entries(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        (sequences, order): (RangeInclusive<i64>, Order),
        page: PageRequest,
    ) -> Result<Page<AuditEntry>> {
        let (first, last) = self
            .in_time("audit_entries", organization, filter, sequences)
            .await?
            .into_inner();
        let (index, keys) = self.index_for(organization, filter).await?;
        let sql = format!(
            "SELECT sequence FROM audit_entries WHERE {index} AND sequence BETWEEN ?8 AND ?9 AND {}
             ORDER BY sequence {} LIMIT ?10",
            self.filter_condition(1),
            order.sql()
        );
        let mut picker = Picker::new(page.offset, page.limit);
        let bounds = [first, last, picker.needs() as i64].map(Param::Integer);
        let sets = keys
            .iter()
            .map(|key| [&filter.params()[..], params![organization, *key], &bounds].concat())
            .collect();
        picker.merge(self.all_each(&sql, sets).await?, order);

        let sql = format!(
            "SELECT {} FROM audit_entries WHERE organization = ?1 AND sequence = ?2",
            AuditEntry::select_list()
        );
        let sets: Each = picker
            .page()
            .iter()
            .map(|sequence| params![organization, *sequence].to_vec())
            .collect();
        let (mut items, mut bytes) = (Vec::new(), 0);
        self.scan_each(&sql, sets, |_, mut row| {
            bytes += row.bytes();
            items.push(row.take()?);
            Ok(bytes < PAGE_BYTES)
        })
        .await?;
        Ok(Page {
            next: picker.next(items.len()),
            items,
        })
    }

    /// The narrowest index, as a condition on the organization `?6` and a key `?7`, with each key
    /// to look for.
    async fn index_for(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
    ) -> Result<(&str, Vec<String>)> {
        Ok(match (filter, filter.narrow_types()) {
            (
                EventFilter {
                    subject: Some(subject),
                    ..
                },
                _,
            ) => (
                "organization + 0 = ?6 AND subject = ?7",
                vec![subject.clone()],
            ),
            (
                EventFilter {
                    actor_id: Some(actor),
                    ..
                },
                _,
            ) => (
                "organization + 0 = ?6 AND actor_id IS NOT NULL AND substr(actor_id, 1, 255) = ?7",
                vec![actor.chars().take(255).collect()],
            ),
            (
                EventFilter {
                    resource_id: Some(id),
                    ..
                },
                _,
            ) => (
                "organization + 0 = ?6 AND resource_id = ?7",
                vec![id.to_string()],
            ),
            (_, []) => ("organization = ?6 AND ?7 = ''", vec![String::new()]),
            (_, patterns) => {
                // A set, since two patterns may match one type, whose entries must not be listed
                // twice.
                let mut types = BTreeSet::new();
                for pattern in patterns {
                    match pattern.prefix() {
                        Some(prefix) => {
                            types.extend(self.audited_types(organization, prefix).await?)
                        }
                        None => types.extend([pattern.to_string()]),
                    }
                }
                (
                    "organization + 0 = ?6 AND event_type = ?7",
                    Vec::from_iter(types),
                )
            }
        })
    }

    /// The types in the log that begin with `prefix`, by one step in the index for each.
    async fn audited_types(
        &self,
        organization: OrganizationSerial,
        prefix: &str,
    ) -> Result<Vec<String>> {
        let sql =
            "SELECT event_type FROM audit_entries WHERE organization + 0 = ?1 AND event_type >= ?2
                   ORDER BY event_type LIMIT 1";
        let (mut types, mut least) = (Vec::new(), prefix.to_owned());
        while let Some(name) = self
            .one::<String>(sql, params![organization, least])
            .await?
            .filter(|it| it.starts_with(prefix))
        {
            least = format!("{name} ");
            types.push(name);
        }
        Ok(types)
    }

    /// The organizations whose oldest entry was accepted at or before `horizon`.
    pub async fn audits_to_prune(
        &self,
        partitions: Partitions,
        horizon: Time,
    ) -> Result<Vec<OrganizationSerial>> {
        self.with_rows_until("audit_entries", partitions, horizon)
            .await
    }

    pub async fn prune_audit(&self, organization: OrganizationSerial, through: i64) -> Result<()> {
        let sql = "DELETE FROM audit_entries WHERE organization = ?1 AND sequence <= ?2";
        self.execute(sql, params![organization, through])
            .await
            .map(drop)
    }
}
