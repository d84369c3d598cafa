//! Portable statements, as PostgreSQL takes them.

fn with_parameters(sql: &str, prefix: &str) -> String {
    sql.replace('?', prefix)
}

pub(super) fn once(sql: &str) -> String {
    with_parameters(sql, "$")
}

/// The statement for many sets of parameters, which come as an array for each parameter. Unless it
/// is an `INSERT`, the first column of its rows is the number of the set, from 1.
pub(super) fn for_each(sql: &str, parameters: usize) -> String {
    let list = |prefix| {
        (1..=parameters)
            .map(|number| format!("{prefix}{number}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let given = format!(
        "unnest({}) WITH ORDINALITY AS given ({}, ordinal)",
        list("$"),
        list("p")
    );
    let sql = with_parameters(sql, "given.p");
    // `OFFSET 0` keeps the query whole, so that it runs for each set in turn.
    let each = |query: &str| format!("FROM {given}, LATERAL ({query} OFFSET 0) AS found");

    if sql.starts_with("SELECT") {
        return format!("SELECT given.ordinal, found.* {}", each(&sql));
    }
    if sql.starts_with("INSERT") {
        let (insert, rest) = sql.split_at(sql.find(')').map_or(0, |end| end + 1));
        let (rows, conflict) = rest.split_at(rest.find(" ON CONFLICT").unwrap_or(rest.len()));
        return match rows
            .trim()
            .strip_prefix("VALUES (")
            .and_then(|values| values.strip_suffix(')'))
        {
            Some(values) => format!("{insert} SELECT {values} FROM {given}{conflict}"),
            None => format!("{insert} SELECT found.* {}{conflict}", each(rows.trim())),
        };
    }
    let (change, condition) = split_at_condition(&sql);
    debug_assert!(condition.contains("= given.p1"), "{sql}");
    // As a plain equality, the planner could also walk the whole index and search the arrays for
    // each of its rows.
    let condition = condition.replacen("= given.p1", "= ANY (ARRAY[given.p1])", 1);
    let join = if sql.starts_with("DELETE") {
        "USING"
    } else {
        "FROM"
    };
    format!("{change}{join} {given} WHERE{condition} RETURNING given.ordinal")
}

/// Around the `WHERE` that is in no parentheses.
fn split_at_condition(sql: &str) -> (&str, &str) {
    let mut parts = sql
        .match_indices("WHERE")
        .map(|(at, word)| (&sql[..at], &sql[at + word.len()..]));
    parts
        .find(|(before, _)| before.matches('(').count() == before.matches(')').count())
        .unwrap_or((sql, " TRUE"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_statement_runs_over_the_arrays() {
        for (portable, expected) in [
            (
                "INSERT INTO t (a, b) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                "INSERT INTO t (a, b) SELECT given.p1, given.p2 FROM @ ON CONFLICT DO NOTHING",
            ),
            (
                "INSERT INTO t (a) SELECT ?1 FROM u WHERE b = ?2",
                "INSERT INTO t (a) SELECT found.* FROM @, LATERAL (SELECT given.p1 FROM u WHERE b = given.p2 OFFSET 0) AS found",
            ),
            (
                "UPDATE t SET b = ?2 WHERE a = ?1",
                "UPDATE t SET b = given.p2 FROM @ WHERE a = ANY (ARRAY[given.p1]) RETURNING given.ordinal",
            ),
        ] {
            let given = "unnest($1, $2) WITH ORDINALITY AS given (p1, p2, ordinal)";
            assert_eq!(for_each(portable, 2), expected.replace('@', given));
        }
    }
}
