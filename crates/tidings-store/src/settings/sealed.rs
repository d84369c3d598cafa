//! Every column that is encrypted with the master key, for changing that key.

use tidings_engine::OrganizationSerial;

use crate::{Result, Sealed, Tx, sql::params};

const SLICE_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub enum SealedColumn {
    SigningSecret,
    PrivateKey,
    RetiredKeys,
    AuthHeader,
    Url,
    SourceSecret,
    AuditEnds,
    AuditChanges,
}

impl SealedColumn {
    const ALL: [Self; 8] = [
        Self::SigningSecret,
        Self::PrivateKey,
        Self::RetiredKeys,
        Self::AuthHeader,
        Self::Url,
        Self::SourceSecret,
        Self::AuditEnds,
        Self::AuditChanges,
    ];

    /// Its table and name, a number that tells an organization's rows apart, and the text that each
    /// value is bound to.
    fn names(self) -> [&'static str; 4] {
        let of_endpoint = |column| ["endpoints", column, "serial", "id"];
        match self {
            Self::SigningSecret => of_endpoint("secret"),
            Self::PrivateKey => of_endpoint("private_key"),
            Self::RetiredKeys => of_endpoint("retired_keys"),
            Self::AuthHeader => of_endpoint("auth_header_value"),
            Self::Url => of_endpoint("sealed_url"),
            Self::SourceSecret => ["sources", "secret", "serial", "id"],
            Self::AuditEnds => ["positions", "seal", "sequence", "reader"],
            Self::AuditChanges => [
                "audit_entries",
                "sealed_changes",
                "sequence",
                "COALESCE(changes, '')",
            ],
        }
    }
}

impl Tx {
    /// Replaces each value with what `reseal` makes of it, if anything. The console's passes are
    /// not worth keeping.
    pub async fn reseal(
        &self,
        mut reseal: impl FnMut(SealedColumn, OrganizationSerial, &str, &Sealed) -> Option<Sealed> + Send,
    ) -> Result<()> {
        for kind in SealedColumn::ALL {
            let [table, column, key, id] = kind.names();
            let mut after = (OrganizationSerial(i64::MIN), i64::MIN);
            let select = format!(
                "SELECT {key}, organization, {id}, {column} FROM {table}
                 WHERE (organization, {key}) > (?1, ?2) AND {column} IS NOT NULL ORDER BY organization, {key} LIMIT ?3"
            );
            let update = format!(
                "UPDATE {table} SET {column} = ?3 WHERE organization = ?1 AND {key} = ?2 AND {column} IS NOT NULL"
            );
            loop {
                let rows = self
                    .all::<(i64, _, String, Sealed)>(&select, params![after.0, after.1, SLICE_ROWS])
                    .await?;
                let Some(last) = rows.last() else { break };
                after = (last.1, last.0);
                let new = |(key, organization, id, old): &(i64, _, String, _)| {
                    Some((*organization, *key, reseal(kind, *organization, id, old)?))
                };
                let changed = Vec::from_iter(rows.iter().filter_map(new));
                let sets = changed
                    .iter()
                    .map(|(organization, key, new)| params![*organization, *key, *new].to_vec());
                self.execute_each(&update, sets.collect()).await?;
            }
        }
        self.execute("DELETE FROM passes", &[]).await.map(drop)
    }
}
