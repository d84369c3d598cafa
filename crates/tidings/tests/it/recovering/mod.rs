//! Recovering from an outage through the API: retrying now, a replay's dry run and results, and
//! where each attempt went.

mod attempt_urls;
mod dry_runs;
mod results;
mod retrying;
