"""The .deb and META.json say what Debian and PGXN expect, and what is true of the library."""

import gzip
import json
import operator
import os
import re

import pytest

from support.loopback import needs
from tools.releases import VERSION
from tools.system import REPOSITORY, run

pytestmark = pytest.mark.once

META = json.loads((REPOSITORY / "META.json").read_text())
NAME_AND_ADDRESS = r"[^<>]+ <[^<>@ ]+@[^<>@ ]+>"


def test_pgxn_is_told_the_releases_that_the_library_accepts():
    source = (REPOSITORY / "src/errors/server.rs").read_text()
    (named,) = re.findall(r"needs PostgreSQL (.*) or a later release", source)
    first = {int(major): int(minor) for major, minor in re.findall(r"(\d+)\.(\d+)", named)}
    # A version must meet all the conditions of a range.
    tests = {">=": operator.ge, "!=": operator.ne, "<": operator.lt}
    conditions = [
        (tests[sign], tuple(map(int, version.split("."))))
        for sign, version in map(
            str.split, META["prereqs"]["runtime"]["requires"]["PostgreSQL"].split(",")
        )
    ]
    for major in range(14, 20):
        for minor in range(30):
            is_allowed = all(test((major, minor, 0), bound) for test, bound in conditions)
            assert is_allowed == (15 <= major <= 18 and minor >= first.get(major, 0))


def test_pgxn_is_told_an_address():
    assert re.fullmatch(NAME_AND_ADDRESS, META["maintainer"])


@pytest.mark.slow
@needs("dpkg-deb")
@pytest.mark.parametrize(
    ("variables", "maintainer"),
    [
        ({}, META["maintainer"]),
        ({"DEBFULLNAME": "A Team", "DEBEMAIL": "a@example.org"}, "A Team <a@example.org>"),
        ({"DEBEMAIL": "A Team <a@example.org>"}, "A Team <a@example.org>"),
    ],
)
def test_the_deb_has_a_maintainer_and_a_whole_manual(sandbox, tmp_path, variables, maintainer):
    if run(sandbox.pg_config, "--pkglibdir").strip() != f"/usr/lib/postgresql/{sandbox.major}/lib":
        pytest.skip("only Debian's PostgreSQL gets a .deb")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DEB")}
    command = ["tools/package", sandbox.pg_config, sandbox.major, VERSION, tmp_path]
    run(*command, cwd=REPOSITORY, env=environment | variables)
    (package,) = tmp_path.glob("*.deb")
    assert run("dpkg-deb", "--field", package, "Maintainer").strip() == maintainer

    run("dpkg-deb", "--extract", package, tmp_path / "root")
    (manual,) = tmp_path.glob("root/usr/share/doc/*")
    changelog = gzip.decompress((manual / "changelog.Debian.gz").read_bytes()).decode()
    assert f"\n -- {maintainer}  " in changelog
    links = [
        page.parent / path
        for page in manual.rglob("*.md")
        for path in re.findall(r"\]\(([^)#]+)", page.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []
