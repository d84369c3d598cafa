//! The search index's rows. A segment is a row of `search_segments`, and its pages are rows of
//! `search_pages`. Neither is ever changed.
//!
//! A stream's row of `search_positions` has the last sequence that the index has taken. Whatever
//! adds or removes the stream's segments locks that row first.

use std::ops::RangeInclusive;

use tidings_engine::OrganizationSerial;

use super::{page::IndexPage, segment::Segment};
use crate::{
    Result, Tx,
    sql::{FromRow, Param, ParamSets, Row, params, single_param_sets},
};

/// The beginning of a statement that reads a [`StoredSegment`].
pub(super) const SELECT_SEGMENTS: &str =
    "SELECT serial, first_sequence, last_sequence, bytes FROM search_segments";

/// What is known of a segment without reading its pages.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoredSegment {
    pub serial: i64,
    pub first_sequence: i64,
    pub last_sequence: i64,
    pub bytes: usize,
}

impl StoredSegment {
    pub fn sequences(&self) -> RangeInclusive<i64> {
        self.first_sequence..=self.last_sequence
    }
}

impl FromRow for StoredSegment {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            serial: row.take()?,
            first_sequence: row.take()?,
            last_sequence: row.take()?,
            bytes: row.take()?,
        })
    }
}

impl FromRow for IndexPage {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            last_term: row.take()?,
            entries: row.take()?,
        })
    }
}

fn serials(segments: &[StoredSegment]) -> ParamSets<'static> {
    segments
        .iter()
        .map(|segment| vec![Param::Integer(segment.serial)])
        .collect()
}

impl Tx {
    /// Returns the last sequence that the search index has taken of a stream, or 0.
    pub(in crate::readers) async fn search_position(
        &self,
        organization: OrganizationSerial,
    ) -> Result<i64> {
        let sql = "SELECT sequence FROM search_positions WHERE organization = ?1";
        let position = self.query_optional(sql, params![organization]).await?;
        Ok(position.unwrap_or(0))
    }

    /// Locks the streams' positions until the commit. SQLite needs no lock, since the index has one
    /// writer there.
    pub(super) async fn lock_search_positions(
        &self,
        mut organizations: Vec<OrganizationSerial>,
    ) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }

        organizations.sort_unstable();
        let sql = "SELECT sequence FROM search_positions WHERE organization = ?1 FOR NO KEY UPDATE";
        self.query_optional_each::<i64>(sql, single_param_sets(&organizations))
            .await?;
        Ok(())
    }

    pub(super) async fn insert_segments(
        &self,
        segments: &[(OrganizationSerial, Segment)],
    ) -> Result<()> {
        let mut segment_rows = Vec::new();
        let mut page_rows = Vec::new();
        for (organization, segment) in segments {
            let organization = Param::Integer(organization.0);
            let last_sequence = Param::Integer(*segment.sequences.end());
            for page in &segment.pages {
                page_rows.push(vec![
                    organization.clone(),
                    last_sequence.clone(),
                    Param::Blob(&page.last_term),
                    Param::Blob(&page.entries),
                ]);
            }
            segment_rows.push(vec![
                organization,
                last_sequence,
                Param::Integer(*segment.sequences.start()),
                Param::Integer(segment.bytes() as i64),
            ]);
        }

        let sql = "INSERT INTO search_segments (organization, last_sequence, first_sequence, bytes)
                   VALUES (?1, ?2, ?3, ?4)";
        self.execute_each(sql, segment_rows).await?;

        let sql = "INSERT INTO search_pages (segment, last_term, entries)
                   VALUES ((SELECT serial FROM search_segments
                            WHERE organization = ?1 AND last_sequence = ?2), ?3, ?4)";
        self.execute_each(sql, page_rows).await?;
        Ok(())
    }

    /// Reads whole segments. One that is no longer stored has no pages.
    pub(super) async fn load_segments(&self, stored: &[StoredSegment]) -> Result<Vec<Segment>> {
        let sql = "SELECT last_term, entries FROM search_pages WHERE segment = ?1
                   ORDER BY last_term";
        let pages_by_segment = self.query_all_each(sql, serials(stored)).await?;

        let mut segments = Vec::new();
        for (segment, pages) in stored.iter().zip(pages_by_segment) {
            let sequences = segment.sequences();
            segments.push(Segment { sequences, pages });
        }
        Ok(segments)
    }

    /// Returns for each segment whether it is still stored.
    pub(super) async fn segments_exist(&self, segments: &[StoredSegment]) -> Result<Vec<bool>> {
        let sql = "SELECT serial FROM search_segments WHERE serial = ?1";
        let found = self
            .query_optional_each::<i64>(sql, serials(segments))
            .await?;
        Ok(found.iter().map(Option::is_some).collect())
    }

    pub(super) async fn delete_segments(&self, segments: &[StoredSegment]) -> Result<()> {
        let sql = "DELETE FROM search_pages WHERE segment = ?1";
        self.execute_each(sql, serials(segments)).await?;

        let sql = "DELETE FROM search_segments WHERE serial = ?1";
        self.execute_each(sql, serials(segments)).await?;
        Ok(())
    }
}
