//! Finding what a request names before it counts against any quota.
//!
//! Anyone can send a token, a cookie or a source's id that does not exist. So all such lookups
//! share one [`BatchLoader`], and a flood of them takes no more of the store than a single caller.

use std::collections::HashMap;

use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_pipeline::batch_loader::BatchLoader;
use tidings_store::{Credential, Pass, PullToken, Result, Source, Store, Tx, join_queries};
use uuid::Uuid;

use super::TokenHash;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Credential(TokenHash),
    Pass(TokenHash),
    PullToken(TokenHash),
    Source(Uuid),
    Organization(OrganizationId),
    Stream(OrganizationSerial),
}

#[derive(Clone)]
enum Found {
    Credential(Box<Credential>),
    Pass(Pass),
    PullToken(PullToken),
    Source(Source),
    Organization(OrganizationSerial),
    Stream,
}

/// Looks things up in the store, with no cache.
pub(crate) struct Lookups(BatchLoader<Key, Found>);

impl Lookups {
    pub fn new(store: Store) -> Self {
        Self(BatchLoader::spawn(move |keys: Vec<Key>| {
            let store = store.clone();
            async move { store.read(move |tx| find_all(tx, keys)).await }
        }))
    }

    pub async fn credential(&self, hash: TokenHash) -> Result<Option<Credential>> {
        match self.0.load(Key::Credential(hash)).await? {
            Some(Found::Credential(credential)) => Ok(Some(*credential)),
            _ => Ok(None),
        }
    }

    /// Finds a pass, whether or not it has expired.
    pub async fn pass(&self, hash: TokenHash) -> Result<Option<Pass>> {
        match self.0.load(Key::Pass(hash)).await? {
            Some(Found::Pass(pass)) => Ok(Some(pass)),
            _ => Ok(None),
        }
    }

    /// Finds a pull token, whether or not it has expired.
    pub async fn pull_token(&self, hash: TokenHash) -> Result<Option<PullToken>> {
        match self.0.load(Key::PullToken(hash)).await? {
            Some(Found::PullToken(token)) => Ok(Some(token)),
            _ => Ok(None),
        }
    }

    pub async fn source(&self, id: Uuid) -> Result<Option<Source>> {
        match self.0.load(Key::Source(id)).await? {
            Some(Found::Source(source)) => Ok(Some(source)),
            _ => Ok(None),
        }
    }

    pub async fn organization(&self, id: OrganizationId) -> Result<Option<OrganizationSerial>> {
        match self.0.load(Key::Organization(id)).await? {
            Some(Found::Organization(serial)) => Ok(Some(serial)),
            _ => Ok(None),
        }
    }

    /// Whether the organization still has its stream, and so has not been deleted.
    pub async fn has_stream(&self, organization: OrganizationSerial) -> Result<bool> {
        let found = self.0.load(Key::Stream(organization)).await?;
        Ok(found.is_some())
    }
}

/// A batch's keys, by the statement that finds them.
#[derive(Default)]
struct KeysByKind {
    credentials: Vec<TokenHash>,
    passes: Vec<TokenHash>,
    pull_tokens: Vec<TokenHash>,
    sources: Vec<Uuid>,
    organizations: Vec<OrganizationId>,
    streams: Vec<OrganizationSerial>,
}

impl KeysByKind {
    fn new(keys: Vec<Key>) -> Self {
        let mut by_kind = Self::default();
        for key in keys {
            match key {
                Key::Credential(hash) => by_kind.credentials.push(hash),
                Key::Pass(hash) => by_kind.passes.push(hash),
                Key::PullToken(hash) => by_kind.pull_tokens.push(hash),
                Key::Source(id) => by_kind.sources.push(id),
                Key::Organization(id) => by_kind.organizations.push(id),
                Key::Stream(serial) => by_kind.streams.push(serial),
            }
        }
        by_kind
    }
}

/// Runs one statement for each kind of key that is among `keys`.
async fn find_all(tx: Tx, keys: Vec<Key>) -> Result<HashMap<Key, Found>> {
    let keys = KeysByKind::new(keys);
    let credential_hashes: Vec<_> = keys.credentials.iter().map(|hash| hash.to_vec()).collect();
    let pass_hashes: Vec<_> = keys.passes.iter().map(|hash| hash.to_vec()).collect();
    let pull_hashes: Vec<_> = keys.pull_tokens.iter().map(|hash| hash.to_vec()).collect();
    let source_ids: Vec<_> = keys.sources.iter().map(Uuid::to_string).collect();

    let find_secrets = join_queries(
        tx.credentials_by_hash(&credential_hashes),
        join_queries(
            tx.passes_by_hash(&pass_hashes),
            tx.pull_tokens_by_hash(&pull_hashes),
        ),
    );
    let find_ids = join_queries(
        tx.sources_by_id(&source_ids),
        tx.each_organization(&keys.organizations),
    );
    let find_others = join_queries(find_ids, tx.streams(&keys.streams));
    let ((credentials, (passes, pull_tokens)), ((sources, organizations), streams)) =
        join_queries(find_secrets, find_others).await?;

    let mut found = HashMap::new();
    for (hash, stored) in with_rows(keys.credentials, credentials) {
        found.insert(
            Key::Credential(hash),
            Found::Credential(stored.record.into()),
        );
    }
    for (hash, pass) in with_rows(keys.passes, passes) {
        found.insert(Key::Pass(hash), Found::Pass(pass));
    }
    for (hash, token) in with_rows(keys.pull_tokens, pull_tokens) {
        found.insert(Key::PullToken(hash), Found::PullToken(token));
    }
    for (id, stored) in with_rows(keys.sources, sources) {
        found.insert(Key::Source(id), Found::Source(stored.record));
    }
    for (id, stored) in with_rows(keys.organizations, organizations) {
        found.insert(Key::Organization(id), Found::Organization(stored.serial()));
    }
    for (serial, _) in with_rows(keys.streams, streams) {
        found.insert(Key::Stream(serial), Found::Stream);
    }
    Ok(found)
}

/// Pairs each key with its row, and leaves out those that have none.
fn with_rows<K, R>(keys: Vec<K>, rows: Vec<Option<R>>) -> impl Iterator<Item = (K, R)> {
    let pairs = keys.into_iter().zip(rows);
    pairs.filter_map(|(key, row)| Some((key, row?)))
}
