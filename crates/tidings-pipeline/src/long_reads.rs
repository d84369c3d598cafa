//! Reads that an organization asks for, which may have to scan much of its data or come in floods.
//!
//! Each organization runs one at a time. Together they leave one of the store's readers free for
//! refills and credentials, and those whose reads are slow leave another for everyone else.

use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_store::{Store, Tx};

use crate::{
    blocking::run_blocking,
    turns::{Turn, TurnLimits, Turns},
};

#[derive(Clone)]
pub struct LongReads {
    store: Store,
    turns: Turns,
}

impl LongReads {
    pub fn new(store: Store) -> Self {
        let turns = Turns::new(TurnLimits {
            total: Store::READERS - 1,
            per_organization: 1,
            slow: Store::READERS - 2,
        });
        Self { store, turns }
    }

    /// As [`Store::read`], once it is the organization's turn.
    pub async fn read<T, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let turn = self.turns.take(organization).await?;
        self.store
            .read(async move |tx| {
                // The turn lasts until the read ends, even if the caller has gone.
                let _turn = turn;
                work(tx).await
            })
            .await
    }

    /// As [`read`](Self::read), and then has `render` work on what was read. That runs on a
    /// blocking thread, after the transaction but within the organization's turn, which bounds the
    /// memory and the processors that rendering takes.
    ///
    /// Rendering takes no turn at the processor. To wait for one, it would have to keep a reader from
    /// the others, or else give up the bound on what has been read and not yet rendered.
    pub async fn read_and_render<T, U, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx) -> F + Send + 'static,
        render: impl FnOnce(T) -> U + Send + 'static,
    ) -> Result<U>
    where
        T: Send + 'static,
        U: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (value, turn) = self.read_and_keep_turn(organization, work).await?;

        run_blocking(move || {
            let _turn = turn;
            render(value)
        })
        .await
    }

    /// As [`read`](Self::read), but the turn lasts until the caller drops it. That bounds the memory
    /// of what has been read, so the caller must wait for nothing slow meanwhile.
    pub(crate) async fn read_and_keep_turn<T, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<(T, Turn)>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let turn = self.turns.take(organization).await?;
        // The turn goes with the work, which continues if the caller has gone.
        let read = async move |tx: Tx| work(tx).await.map(|value| (value, turn));
        self.store.read(read).await
    }
}
