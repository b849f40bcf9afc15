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


@pytest.mark.parametrize("licence", ["MIT AND GPL-3.0-only", "MIT WITH Commons-Clause", "unknown"])
def test_a_crate_under_another_licence_stops_the_package(crates, licence):
    newcomer = dataclasses.replace(crates[0], name="newcomer 1.0", licence=licence)
    with pytest.raises(ValueError, match="may ship: newcomer"):
        licenses.notices([*crates, newcomer])
