"""The extension image, unpacked by umoci and used from outside the server's own directories."""

import subprocess

import pytest

from support.helpers import Session
from support.manual import assert_examples_hold
from support.sample import assert_whole, fill, pg_upgrade
from support.upgrading import UPDATE, restart_on_this_version
from tools import image, staging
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
    source = f"--image={layout}:{VERSION}-pg18"
    run("umoci", "raw", "unpack", "--rootless", source, place / "root")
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


def assert_upgrades_into_the_image(old, seen, tmp_path):
    """Before PostgreSQL 18 only the library can be elsewhere, so the scripts stay where they are."""
    box = old.sandbox
    volume = box.root / tmp_path.name
    volume.mkdir()
    (tmp_path / "files.tar").write_bytes(image.tar(image.contents(box.pg_config)))
    run("tar", "--extract", "--file", tmp_path / "files.tar", "--directory", volume)
    old.stop()
    modules = staging.staged_directory(box.pg_config, "--pkglibdir", box.stage)
    # pg_upgrade passes these through a shell, so $libdir and $system are spelled out.
    paths = {"dynamic_library_path": f"{modules}:{volume}/lib"}
    if box.major >= 18:
        staging.uninstall(box.pg_config, box.stage)
        scripts = staging.staged_directory(box.pg_config, "--sharedir", box.stage)
        paths["extension_control_path"] = f"{scripts}:{volume}/share"
    else:
        (modules / "snowflake_ext.so").unlink()
    options = " ".join(f"-c {name}={value}" for name, value in paths.items())
    new = pg_upgrade(old, box, f"--new-options={options}")
    new.settings |= paths
    assert_whole(new.start(), seen)


def test_pg_upgrade_into_the_image(spare_box, tmp_path):
    seen = fill(old := spare_box.server())
    assert_upgrades_into_the_image(old, seen, tmp_path)


def test_pg_upgrade_into_the_image_after_an_update(old_box, tmp_path):
    seen = fill(old := old_box.server())
    restart_on_this_version(old).execute(UPDATE)
    assert_upgrades_into_the_image(old, seen, tmp_path)
