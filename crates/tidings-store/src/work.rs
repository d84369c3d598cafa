//! Erases the types of a transaction's closure and result, so that the code which runs a
//! transaction is compiled once, and not once for each of hundreds of closures.

use std::any::Any;

use futures_util::future::BoxFuture;

use crate::{StoreError, Tx};

type ErasedValue = Box<dyn Any + Send>;

pub(crate) type ErasedWork = Box<dyn FnOnce(Tx) -> BoxFuture<'static, ErasedResult> + Send>;
pub(crate) type ErasedResult = Result<ErasedValue, ErasedError>;

pub(crate) enum ErasedError {
    /// The store could not begin, run or commit the transaction.
    Store(StoreError),
    /// The closure returned this error, which is of the caller's own error type.
    Work(ErasedValue),
}

impl From<StoreError> for ErasedError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub(crate) fn erase_types<T, E, F>(work: impl FnOnce(Tx) -> F + Send + 'static) -> ErasedWork
where
    F: Future<Output = Result<T, E>> + Send + 'static,
    T: Send + 'static,
    E: Send + 'static,
{
    Box::new(|tx| {
        Box::pin(async {
            match work(tx).await {
                Ok(value) => Ok(Box::new(value) as ErasedValue),
                Err(error) => Err(ErasedError::Work(Box::new(error))),
            }
        })
    })
}

/// Gives a result its types back. It panics unless `T` and `E` are the types that [`erase_types`]
/// was given.
pub(crate) fn restore_types<T: 'static, E: From<StoreError> + 'static>(
    result: ErasedResult,
) -> Result<T, E> {
    match result {
        Ok(value) => Ok(*value.downcast().expect("it is the work's value")),
        Err(ErasedError::Work(error)) => Err(*error.downcast().expect("it is the work's error")),
        Err(ErasedError::Store(error)) => Err(error.into()),
    }
}
