"""What the tests of snowflake_check() share."""

import re

CHECK = "SELECT * FROM snowflake_check()"


def assert_finds(session, *expected, query=CHECK):
    """Asserts the rows, each as its severity, its object and a pattern, and returns their hints."""
    rows = session.rows(query)
    assert [row[:2] for row in rows] == [each[:2] for each in expected], rows
    for (_, _, problem, hint), (_, _, pattern) in zip(rows, expected, strict=True):
        assert hint and re.search(pattern, f"{problem}. {hint}"), (problem, hint)
    return [hint for *_, hint in rows]


def assert_well(session):
    assert session.rows(CHECK) == []
