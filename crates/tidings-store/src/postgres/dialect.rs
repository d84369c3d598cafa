//! Translates the store's portable SQL into PostgreSQL's dialect.
//!
//! A statement for many sets of parameters is rewritten to take one array for each parameter. It
//! reads the sets as the rows of a table called `given`, whose columns are `p1`, `p2` and so on,
//! and `ordinal` for the number of the set. The rewriting works on the text, so it relies on
//! keywords being in upper case, and on `?` appearing only in parameters.

/// Translates a statement that runs with one set of parameters.
pub(super) fn for_one_set(sql: &str) -> String {
    sql.replace('?', "$")
}

/// Translates a statement that runs with many sets of parameters. Unless it is an `INSERT`, the
/// first column of each row that it returns is the number of the set, counted from 1.
pub(super) fn for_many_sets(sql: &str, parameter_count: usize) -> String {
    let arrays = numbered_list("$", parameter_count);
    let columns = numbered_list("p", parameter_count);
    let given = format!("unnest({arrays}) WITH ORDINALITY AS given ({columns}, ordinal)");
    let sql = sql.replace('?', "given.p");

    if sql.starts_with("SELECT") {
        format!(
            "SELECT given.ordinal, found.* {}",
            from_each_set(&sql, &given)
        )
    } else if sql.starts_with("INSERT") {
        rewrite_insert(&sql, &given)
    } else {
        rewrite_update_or_delete(&sql, &given)
    }
}

/// Returns a list such as `p1, p2, p3`.
fn numbered_list(prefix: &str, count: usize) -> String {
    let names: Vec<_> = (1..=count)
        .map(|number| format!("{prefix}{number}"))
        .collect();
    names.join(", ")
}

/// Returns a `FROM` clause that runs `query` for each set in turn, and calls its rows `found`.
fn from_each_set(query: &str, given: &str) -> String {
    // `OFFSET 0` stops the planner from merging the subquery into the outer query.
    format!("FROM {given}, LATERAL ({query} OFFSET 0) AS found")
}

fn rewrite_insert(sql: &str, given: &str) -> String {
    let column_list_end = sql.find(')').map_or(0, |index| index + 1);
    let (insert_into, rest) = sql.split_at(column_list_end);

    let on_conflict_start = rest.find(" ON CONFLICT").unwrap_or(rest.len());
    let (source, on_conflict) = rest.split_at(on_conflict_start);
    let source = source.trim();

    let values = source
        .strip_prefix("VALUES (")
        .and_then(|values| values.strip_suffix(')'));
    match values {
        Some(values) => format!("{insert_into} SELECT {values} FROM {given}{on_conflict}"),
        None => {
            let from = from_each_set(source, given);
            format!("{insert_into} SELECT found.* {from}{on_conflict}")
        }
    }
}

fn rewrite_update_or_delete(sql: &str, given: &str) -> String {
    let (change, condition) = split_at_outer_where(sql);
    debug_assert!(condition.contains("= given.p1"), "{sql}");

    // `= ANY` makes the planner look each set up in the index. With a plain equality, it could also
    // walk the whole index and search the arrays for each of its rows.
    let condition = condition.replacen("= given.p1", "= ANY (ARRAY[given.p1])", 1);
    let join = if sql.starts_with("DELETE") {
        "USING"
    } else {
        "FROM"
    };
    format!("{change}{join} {given} WHERE{condition} RETURNING given.ordinal")
}

/// Returns the text before and after the first `WHERE` that is not inside parentheses.
fn split_at_outer_where(sql: &str) -> (&str, &str) {
    for (start, keyword) in sql.match_indices("WHERE") {
        let before = &sql[..start];
        if before.matches('(').count() == before.matches(')').count() {
            return (before, &sql[start + keyword.len()..]);
        }
    }
    (sql, " TRUE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_statement_runs_over_the_arrays() {
        // In an expected statement, `@` stands for the table of sets.
        for (portable, expected) in [
            (
                "INSERT INTO t (a, b) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                "INSERT INTO t (a, b) SELECT given.p1, given.p2 FROM @ ON CONFLICT DO NOTHING",
            ),
            (
                "INSERT INTO t (a) SELECT ?1 FROM u WHERE b = ?2",
                "INSERT INTO t (a) SELECT found.* FROM @, \
                 LATERAL (SELECT given.p1 FROM u WHERE b = given.p2 OFFSET 0) AS found",
            ),
            (
                "UPDATE t SET b = ?2 WHERE a = ?1",
                "UPDATE t SET b = given.p2 FROM @ \
                 WHERE a = ANY (ARRAY[given.p1]) RETURNING given.ordinal",
            ),
        ] {
            let given = "unnest($1, $2) WITH ORDINALITY AS given (p1, p2, ordinal)";
            assert_eq!(for_many_sets(portable, 2), expected.replace('@', given));
        }
    }
}
