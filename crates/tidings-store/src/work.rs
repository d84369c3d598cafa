//! A transaction's work without its types, so that what runs one is compiled once and not for each
//! of hundreds.

use std::any::Any;

use futures_util::future::BoxFuture;

use crate::{StoreError, Tx};

type Unknown = Box<dyn Any + Send>;

pub(crate) type Work = Box<dyn FnOnce(Tx) -> BoxFuture<'static, Done> + Send>;
pub(crate) type Done = Result<Unknown, Failure>;

pub(crate) enum Failure {
    Store(StoreError),
    Work(Unknown),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub(crate) fn erase<T, E, F>(work: impl FnOnce(Tx) -> F + Send + 'static) -> Work
where
    F: Future<Output = Result<T, E>> + Send + 'static,
    T: Send + 'static,
    E: Send + 'static,
{
    Box::new(|tx| {
        Box::pin(async {
            match work(tx).await {
                Ok(value) => Ok(Box::new(value) as Unknown),
                Err(error) => Err(Failure::Work(Box::new(error))),
            }
        })
    })
}

/// With the types that [`erase`] was given.
pub(crate) fn restore<T: 'static, E: From<StoreError> + 'static>(done: Done) -> Result<T, E> {
    match done {
        Ok(value) => Ok(*value.downcast().expect("it is the work's value")),
        Err(Failure::Work(error)) => Err(*error.downcast().expect("it is the work's error")),
        Err(Failure::Store(error)) => Err(error.into()),
    }
}
