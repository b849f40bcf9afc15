"""We may ship every crate that is linked into the library, and we give their notices."""

import dataclasses

import pytest

from tools import licenses

pytestmark = pytest.mark.once


@pytest.fixture(scope="module")
def crates():
    return licenses.shipped()


def test_each_crate_is_permitted_and_credited(crates):
    names = {crate.name.split()[0] for crate in crates}
    assert {"pgrx", "once_cell", "md-5"} <= names
    assert not {"bindgen", "pgrx-macros", "proptest", "snowflake_arith"} & names
    notices = licenses.notices(crates)
    for crate in crates:
        assert crate.texts or crate.authors, crate.name
        assert all(part in notices for part in (crate.name, crate.authors, *crate.texts))


@pytest.mark.parametrize(
    ("licence", "is_permitted"),
    [
        ("GPL-3.0-only OR MIT", True),
        ("GPL-2.0/Apache-2.0", True),
        ("(MIT OR GPL-3.0-only) AND Zlib", True),
        ("GPL-3.0-only AND Zlib OR MIT", True),
        ("GPL-3.0-only AND (Zlib OR MIT)", False),
        ("MIT AND (Zlib AND (GPL-3.0-only OR SSPL-1.0))", False),
        ("Apache-2.0 WITH Commons-Clause", False),
        ("unknown", False),
    ],
)
def test_a_crate_under_another_licence_stops_the_package(crates, licence, is_permitted):
    newcomer = dataclasses.replace(crates[0], name="newcomer 1.0", licence=licence)
    if is_permitted:
        assert f"newcomer 1.0: {licence}" in licenses.notices([*crates, newcomer])
    else:
        with pytest.raises(ValueError, match="may ship: newcomer"):
            licenses.notices([*crates, newcomer])
