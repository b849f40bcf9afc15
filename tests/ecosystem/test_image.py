"""The extension image, unpacked by umoci and used from outside the server's own directories."""

import subprocess

import pytest

from support.helpers import Session
from support.manual import assert_examples_hold
from tools import staging
from tools.releases import PREVIOUS, RELEASES, VERSION
from tools.system import REPOSITORY, run

pytestmark = pytest.mark.slow


def make_image(box):
    command = ["make", "--silent", "image", f"PG_CONFIG={box.pg_config}"]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)


def unpack(archive, place):
    """The image's files. umoci checks each digest and size on the way."""
    (layout := place / "layout").mkdir(parents=True)
    run("tar", "--extract", "--file", archive, "--directory", layout)
    image = f"--image={layout}:{VERSION}-pg18"
    run("umoci", "raw", "unpack", "--rootless", image, place / "root")
    return place / "root"


def test_the_readme_runs_from_the_image(spare_box, tmp_path, monkeypatch):
    made = make_image(spare_box)
    if spare_box.major < 18:
        assert made.returncode != 0 and "needs PostgreSQL 18" in made.stderr
        return
    assert made.returncode == 0, made.stderr
    archive = REPOSITORY / made.stdout.splitlines()[0].removeprefix("Wrote ")
    first = archive.read_bytes()
    assert make_image(spare_box).returncode == 0 and archive.read_bytes() == first

    volume = unpack(archive, spare_box.root / "image")
    files = {str(path.relative_to(volume)) for path in volume.rglob("*") if path.is_file()}
    folders = {name.rpartition("/")[0] for name in files}
    assert folders == {"lib", "licenses/snowflake_ext", "share/extension"}
    scripts = [name for release in RELEASES for name in release.sha256]
    scripts += [f"snowflake_ext--{start}{VERSION}.sql" for start in ("", f"{PREVIOUS.version}--")]
    assert {f"share/extension/{name}" for name in scripts} <= files

    staging.uninstall(spare_box.pg_config, spare_box.stage)
    Session(spare_box.blank().start()).fails(
        "0A000", "is not available", "CREATE EXTENSION snowflake_ext"
    )
    # CloudNativePG sets these two for each image that it mounts.
    monkeypatch.setitem(spare_box.settings, "extension_control_path", f"$system:{volume}/share")
    monkeypatch.setitem(spare_box.settings, "dynamic_library_path", f"$libdir:{volume}/lib")
    for preloaded in (None, "snowflake_ext"):
        monkeypatch.setitem(spare_box.settings, "shared_preload_libraries", preloaded)
        assert_examples_hold(spare_box, "README.md", tmp_path)
