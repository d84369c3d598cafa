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
    SourceSecret,
    AuditEnds,
}

impl SealedColumn {
    const ALL: [Self; 6] = [
        Self::SigningSecret,
        Self::PrivateKey,
        Self::RetiredKeys,
        Self::AuthHeader,
        Self::SourceSecret,
        Self::AuditEnds,
    ];

    /// Its table and name, a number that tells its values' rows apart, and the id of what each belongs to.
    fn names(self) -> [&'static str; 4] {
        let of_endpoint = |column| ["endpoints", column, "serial", "id"];
        match self {
            Self::SigningSecret => of_endpoint("secret"),
            Self::PrivateKey => of_endpoint("private_key"),
            Self::RetiredKeys => of_endpoint("retired_keys"),
            Self::AuthHeader => of_endpoint("auth_header_value"),
            Self::SourceSecret => ["sources", "secret", "serial", "id"],
            Self::AuditEnds => ["positions", "seal", "organization", "reader"],
        }
    }
}

impl Tx {
    /// Replaces each value with what `reseal` makes of it, if anything. The console's passes are not worth keeping.
    pub async fn reseal(
        &self,
        mut reseal: impl FnMut(SealedColumn, OrganizationSerial, &str, &Sealed) -> Option<Sealed> + Send,
    ) -> Result<()> {
        for kind in SealedColumn::ALL {
            let ([table, column, key, id], mut after) = (kind.names(), i64::MIN);
            let select = format!(
                "SELECT {key}, organization, {id}, {column} FROM {table}
                 WHERE {key} > ?1 AND {column} IS NOT NULL ORDER BY {key} LIMIT ?2"
            );
            let update = format!("UPDATE {table} SET {column} = ?2 WHERE {key} = ?1 AND {column} IS NOT NULL");
            loop {
                let rows = self.all::<(i64, _, String, Sealed)>(&select, params![after, SLICE_ROWS]).await?;
                let Some(last) = rows.last() else { break };
                after = last.0;
                let new = |(key, organization, id, old): &(i64, _, String, _)| {
                    Some((*key, reseal(kind, *organization, id, old)?))
                };
                let changed = Vec::from_iter(rows.iter().filter_map(new));
                self.execute_each(&update, changed.iter().map(|(key, new)| params![*key, *new].to_vec()).collect())
                    .await?;
            }
        }
        self.execute("DELETE FROM passes", &[]).await.map(drop)
    }
}
