//! The one list of the columns that are encrypted with the master key.
//!
//! A value can be encrypted only with a [`Binding`], and a binding comes only from this list. So a
//! change of the master key, which walks the same list, cannot miss a column.

use std::fmt::Display;

use tidings_engine::OrganizationSerial;

use crate::{
    Result, StoreError, Tx,
    sql::{Param, define_column, params},
};

/// How many values are encrypted again between two queries.
const SLICE_ROWS: usize = 1000;

/// A value that is encrypted with the master key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encrypted(pub Vec<u8>);

define_column!(Encrypted, |this| Param::Blob(&this.0), Blob(bytes) => Some(Self(bytes)));

/// Names the place where an encrypted value belongs. The value can be decrypted only with the same
/// binding, so copying it to another row gains nothing. Its text is part of the stored format.
#[derive(Clone)]
pub struct Binding(String);

impl Binding {
    /// The binding of the one value by which a node tells whether its master key fits the store.
    pub fn master_key_check() -> Self {
        Self("master-key-check".into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// Where an encrypted column is, and how its values are bound to their rows.
struct Layout {
    table: &'static str,
    column: &'static str,
    /// The start of each value's [`Binding`].
    label: &'static str,
    rekey: Rekey,
}

/// What a change of the master key does with a column.
enum Rekey {
    /// Each value is encrypted again.
    EachRow {
        /// An integer column that tells one organization's rows apart.
        row_key: &'static str,
        /// SQL for the text that each value is bound to, beside its organization.
        bound_to: Option<&'static str>,
    },
    /// The table's rows are not worth keeping.
    DeleteRows,
}

const BY_ID: Rekey = Rekey::EachRow {
    row_key: "serial",
    bound_to: Some("id"),
};

/// Declares [`EncryptedColumn`] together with its list, so that no variant can be left off it.
macro_rules! encrypted_columns {
    ($($(#[$doc:meta])* $name:ident($table:ident.$column:ident, $label:literal, $rekey:expr),)+) => {
        #[derive(Clone, Copy, Debug)]
        pub enum EncryptedColumn { $($(#[$doc])* $name,)+ }

        impl EncryptedColumn {
            const ALL: &[Self] = &[$(Self::$name),+];

            fn layout(self) -> Layout {
                match self {
                    $(Self::$name => Layout {
                        table: stringify!($table),
                        column: stringify!($column),
                        label: $label,
                        rekey: $rekey,
                    },)+
                }
            }
        }
    };
}

encrypted_columns! {
    SigningSecret(endpoints.secret, "signing-secret", BY_ID),
    PrivateKey(endpoints.private_key, "private-key", BY_ID),
    RetiredKeys(endpoints.retired_keys, "retired-keys", BY_ID),
    AuthHeader(endpoints.auth_header_value, "auth-header", BY_ID),
    Url(endpoints.sealed_url, "url", BY_ID),
    SourceSecret(sources.secret, "source-secret", BY_ID),
    /// The two ends of an audit log's hash chain, bound to the organization alone.
    AuditEnds(
        positions.seal,
        "audit-ends",
        Rekey::EachRow { row_key: "sequence", bound_to: None }
    ),
    /// The original of an audit entry's `changes`. It is bound to their masked text, so it can no
    /// longer be decrypted if that text is edited.
    AuditChanges(
        audit_entries.sealed_changes,
        "audit-changes",
        Rekey::EachRow { row_key: "sequence", bound_to: Some("COALESCE(changes, '')") }
    ),
    /// What proves an erased audit entry. It is bound to the entry's hash.
    AuditErasureSeal(
        audit_entries.erasure_seal,
        "audit-erasure",
        Rekey::EachRow { row_key: "sequence", bound_to: Some("hash") }
    ),
    /// What an erasure looks for, until it is done.
    ErasureCriteria(erasures.criteria, "erasure-criteria", BY_ID),
    /// The credential behind a sign-in to the console, bound to the hash of the pass's secret.
    PassCredential(passes.credential, "pass", Rekey::DeleteRows),
}

impl EncryptedColumn {
    /// The binding of the value in the row that has this organization and this id.
    pub fn at(self, organization: OrganizationSerial, id: impl Display) -> Binding {
        self.bind(format_args!("{}/{id}", organization.0))
    }

    /// The binding of the value in a row that one key names.
    pub fn bind(self, key: impl Display) -> Binding {
        Binding(format!("{}/{key}", self.layout().label))
    }
}

/// The outcome of a change of the master key.
#[derive(Default)]
pub struct Reencrypted {
    pub values: usize,
    /// How many values the old key could not decrypt. They are left as they were.
    pub damaged: usize,
}

impl Tx {
    /// Replaces every encrypted value with what `reencrypt` makes of it. That returns `None` for a
    /// value which it cannot decrypt.
    pub async fn reencrypt_all(
        &self,
        reencrypt: impl Fn(&Encrypted, Binding) -> Option<Encrypted> + Sync,
    ) -> Result<Reencrypted> {
        let mut counts = Reencrypted::default();
        for &column in EncryptedColumn::ALL {
            self.reencrypt_column(column, &reencrypt, &mut counts)
                .await?;
        }

        let old_check = self
            .master_key_check()
            .await?
            .ok_or(StoreError::WrongMasterKey)?;
        let new_check =
            reencrypt(&old_check, Binding::master_key_check()).ok_or(StoreError::WrongMasterKey)?;
        self.set_master_key_check(&new_check).await?;
        Ok(counts)
    }

    async fn reencrypt_column(
        &self,
        encrypted: EncryptedColumn,
        reencrypt: &(impl Fn(&Encrypted, Binding) -> Option<Encrypted> + Sync),
        counts: &mut Reencrypted,
    ) -> Result<()> {
        let Layout {
            table,
            column,
            rekey,
            ..
        } = encrypted.layout();
        let Rekey::EachRow { row_key, bound_to } = rekey else {
            self.execute(&format!("DELETE FROM {table}"), &[]).await?;
            return Ok(());
        };

        let id = bound_to.unwrap_or("''");
        let select = format!(
            "SELECT {row_key}, organization, {id}, {column} FROM {table}
             WHERE (organization, {row_key}) > (?1, ?2) AND {column} IS NOT NULL
             ORDER BY organization, {row_key} LIMIT ?3"
        );
        let update = format!(
            "UPDATE {table} SET {column} = ?3
             WHERE organization = ?1 AND {row_key} = ?2 AND {column} IS NOT NULL"
        );

        let mut last_organization = OrganizationSerial(i64::MIN);
        let mut last_key = i64::MIN;
        loop {
            let rows: Vec<(i64, OrganizationSerial, String, Encrypted)> = self
                .query_all(&select, params![last_organization, last_key, SLICE_ROWS])
                .await?;
            if rows.is_empty() {
                return Ok(());
            }

            let mut changed = Vec::new();
            for (key, organization, id, old) in rows {
                let binding = match bound_to {
                    Some(_) => encrypted.at(organization, id),
                    None => encrypted.bind(organization.0),
                };
                match reencrypt(&old, binding) {
                    Some(new) => changed.push((organization, key, new)),
                    None => counts.damaged += 1,
                }
                last_organization = organization;
                last_key = key;
            }

            counts.values += changed.len();
            let updates = changed
                .iter()
                .map(|(organization, key, new)| params![*organization, *key, *new].to_vec());
            self.execute_each(&update, updates.collect()).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Store;

    /// The binary columns that hold no ciphertext. `installation.value` holds the master key's
    /// check among its plain values.
    const PLAIN_BINARY_COLUMNS: &[&str] = &[
        "attempts.response_body",
        "credentials.hash",
        "ended.first_response",
        "ended.id",
        "events.binary_data",
        "events.data",
        "events.message",
        "expired_messages.source",
        "failures.delivery",
        "idempotency_keys.request",
        "installation.value",
        "notifications.id",
        "passes.hash",
        "pull_tokens.hash",
        "recent_successes.first_response",
        "recent_successes.id",
        "waiting.id",
    ];

    /// Ciphertext is stored as a BLOB, so a migration that adds one must decide which it is.
    #[tokio::test]
    async fn every_binary_column_is_listed_as_encrypted_or_known_to_be_plain() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&directory.path().join("tidings.db")).unwrap();
        let sql = "SELECT tables.name || '.' || columns.name
                   FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
                   WHERE tables.type = 'table' AND columns.type = 'BLOB'";
        let in_schema: Vec<String> = store
            .read(async |tx| tx.query_all(sql, &[]).await)
            .await
            .unwrap();

        let mut listed: BTreeSet<_> = PLAIN_BINARY_COLUMNS
            .iter()
            .map(ToString::to_string)
            .collect();
        for encrypted in EncryptedColumn::ALL {
            let Layout { table, column, .. } = encrypted.layout();
            listed.insert(format!("{table}.{column}"));
        }

        assert_eq!(BTreeSet::from_iter(in_schema), listed);
    }
}
