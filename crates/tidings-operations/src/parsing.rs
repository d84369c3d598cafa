//! Limits on what parsing bodies costs, beyond the bytes that came over the network.
//!
//! A small body is parsed on its request's own task. Any other needs a *slot*, and is parsed on a
//! blocking thread. An organization has one slot, so its bodies take one processor and one working
//! copy in memory, however many it sends at once.
//!
//! Events with many small parts take far more memory than their body did. That *overhead* counts
//! against a quota until the events are stored. A slot is held until its overhead has been admitted,
//! so the bodies behind it wait unparsed.

use std::{sync::Arc, time::Instant};

use tidings_engine::OrganizationSerial;
use tidings_events::{
    catalog::Catalog,
    error::Result,
    publication::ParsedPublication,
    schema::{LazySchema, SchemaBudget},
};
use tidings_pipeline::{
    blocking::run_blocking_for,
    quota::{MAX_WAIT, Quota, QuotaPermit},
};

/// A body up to this size is hashed and parsed on the request's own task, unless checking it takes
/// more than a moment.
pub(crate) const MAX_INLINE_BYTES: usize = 64 << 10;

/// Limits the slots of all organizations together. Few of their bodies are parsed at once, since each
/// also waits for its turn at the processor.
const MAX_SLOTS: usize = 32;

/// Overhead up to this size is not counted, since the limit on requests bounds it well enough.
const MAX_FREE_OVERHEAD_BYTES: usize = 16 << 10;
const MAX_OVERHEAD_BYTES_PER_ORGANIZATION: usize = 16 << 20;
const MAX_TOTAL_OVERHEAD_BYTES: usize = 48 << 20;

/// A compressed body of a kilobyte may become a whole mebibyte, so such bodies are counted.
const MAX_DECOMPRESSED_PER_ORGANIZATION: usize = 8;
const MAX_DECOMPRESSED_IN_TOTAL: usize = 32;

/// Runs the parsing of bodies within these limits. A node has one.
pub struct BodyParser {
    slots: Quota,
    overhead: Quota,
    decompressed: Quota,
}

/// The events of a body, with the permits that must be kept until they are stored.
pub(crate) struct Parsed<P> {
    pub publication: ParsedPublication,
    pub permits: ParsedPermits<P>,
}

/// `P` is what the body's bytes were admitted with.
pub(crate) struct ParsedPermits<P> {
    _body: P,
    _overhead: Option<QuotaPermit>,
}

/// What came of parsing a body on the current thread.
enum Inline {
    Finished(Result<(ParsedPublication, Option<QuotaPermit>)>),
    /// The events cannot be checked until these schemas are compiled.
    NeedsSchemas(Vec<Arc<LazySchema>>),
    NeedsSlot,
}

impl Default for BodyParser {
    fn default() -> Self {
        Self {
            slots: Quota::new("bodies being checked", 1, MAX_SLOTS),
            overhead: Quota::new(
                "events, recipients and extensions awaiting a commit",
                MAX_OVERHEAD_BYTES_PER_ORGANIZATION,
                MAX_TOTAL_OVERHEAD_BYTES,
            ),
            decompressed: Quota::new(
                "compressed bodies in progress",
                MAX_DECOMPRESSED_PER_ORGANIZATION,
                MAX_DECOMPRESSED_IN_TOTAL,
            ),
        }
    }
}

impl BodyParser {
    /// Waits until the organization may have one more decompressed body in memory.
    pub(crate) async fn admit_decompressed(
        &self,
        organization: OrganizationSerial,
    ) -> Result<QuotaPermit> {
        self.decompressed
            .acquire_within(MAX_WAIT, organization, 1)
            .await
    }

    /// Turns a body into checked events with `parse`, which may be called more than once.
    pub(crate) async fn parse<P: Send + 'static>(
        &self,
        organization: OrganizationSerial,
        bytes: Vec<u8>,
        body_permits: P,
        catalog: Arc<Catalog>,
        parse: impl Fn(&[u8], &Catalog, &SchemaBudget) -> Result<ParsedPublication> + Send + 'static,
    ) -> Result<Parsed<P>> {
        let mut inline = self.try_inline(organization, &bytes, &catalog, &parse);
        if let Inline::NeedsSchemas(schemas) = inline {
            for schema in schemas {
                // A schema that does not compile is logged by the check that would use it.
                let _ = schema.compile().await;
            }
            inline = self.try_inline(organization, &bytes, &catalog, &parse);
        }
        if let Inline::Finished(result) = inline {
            let (publication, overhead) = result?;
            return Ok(Parsed::new(publication, body_permits, overhead));
        }

        let deadline = Instant::now() + MAX_WAIT;
        let slot = self.slots.acquire_within(MAX_WAIT, organization, 1).await?;
        // The permits go with the work, which continues if the caller hangs up.
        let (publication, body_permits, _slot) = run_blocking_for(organization, move || {
            let publication = parse(&bytes, &catalog, &SchemaBudget::for_request());
            (publication, body_permits, slot)
        })
        .await?;
        let publication = publication?;

        let overhead = match counted_overhead(&publication) {
            Some(amount) => {
                let max_wait = deadline.saturating_duration_since(Instant::now());
                let admission = self.overhead.acquire_within(max_wait, organization, amount);
                Some(admission.await?)
            }
            None => None,
        };
        Ok(Parsed::new(publication, body_permits, overhead))
    }

    fn try_inline(
        &self,
        organization: OrganizationSerial,
        bytes: &[u8],
        catalog: &Catalog,
        parse: &impl Fn(&[u8], &Catalog, &SchemaBudget) -> Result<ParsedPublication>,
    ) -> Inline {
        if bytes.len() > MAX_INLINE_BYTES {
            return Inline::NeedsSlot;
        }

        let budget = SchemaBudget::for_inline_check();
        let parsed = parse(bytes, catalog, &budget);
        let uncompiled = budget.take_uncompiled();
        if !uncompiled.is_empty() {
            return Inline::NeedsSchemas(uncompiled);
        }
        if budget.is_spent() {
            return Inline::NeedsSlot;
        }

        let publication = match parsed {
            Ok(publication) => publication,
            Err(error) => return Inline::Finished(Err(error)),
        };
        let overhead = counted_overhead(&publication)
            .map(|amount| self.overhead.try_acquire(organization, amount))
            .transpose();
        match overhead {
            Ok(overhead) => Inline::Finished(Ok((publication, overhead))),
            // The events are dropped, so that only the body's bytes wait.
            Err(_) => Inline::NeedsSlot,
        }
    }
}

impl<P> Parsed<P> {
    fn new(publication: ParsedPublication, body: P, overhead: Option<QuotaPermit>) -> Self {
        Self {
            publication,
            permits: ParsedPermits {
                _body: body,
                _overhead: overhead,
            },
        }
    }
}

/// The overhead of a publication, if it is large enough to be counted.
fn counted_overhead(publication: &ParsedPublication) -> Option<usize> {
    let bytes = publication.overhead_bytes();
    (bytes > MAX_FREE_OVERHEAD_BYTES).then_some(bytes)
}
