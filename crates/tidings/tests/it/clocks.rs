//! A wall clock that steps back, or leaps ahead.
