"""Writes an OCI image of the extension's files alone, for CloudNativePG to mount as a volume.

The result is an OCI archive: an image layout in a tar file. It has no times or owners of its
own, so the same files always give the same digest.
"""

import io
import os
import re
import sys
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from tools import builds, licenses, staging
from tools.releases import VERSION
from tools.system import run

Files = dict[str, bytes]


def contents(pg_config: str) -> Files:
    """What "make install" installs, in the places where CloudNativePG looks by default."""
    with tempfile.TemporaryDirectory() as tree:
        files = {
            f"{'lib' if path.suffix == '.so' else 'share/extension'}/{path.name}": path.read_bytes()
            for path in staging.make_install(pg_config, Path(tree))
        }
    files["licenses/snowflake_ext/copyright"] = licenses.notices(licenses.shipped()).encode()
    return files


def tar(files: Files) -> bytes:
    """An archive that any user can read, since the server doesn't run as root."""
    directories = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name in sorted(directories | files.keys()):
            entry = tarfile.TarInfo(name)
            if name in files:
                entry.size, entry.mode = len(files[name]), 0o644
            else:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry, io.BytesIO(files.get(name, b"")))
    return stream.getvalue()


def layout(files: Files, tag: str) -> Files:
    """The image layout of one layer with those files, as umoci makes it."""
    facts = {"title": "snowflake_ext", "version": VERSION, "licenses": "PostgreSQL"}
    labels = [f"--config.label=org.opencontainers.image.{it}={facts[it]}" for it in facts]
    with tempfile.TemporaryDirectory() as scratch:
        root, layer = Path(scratch, "layout"), Path(scratch, "layer.tar")
        layer.write_bytes(tar(files))
        image = f"--image={root}:{tag}"
        run("umoci", "init", "--layout", root)
        run("umoci", "new", image)
        run("umoci", "raw", "add-layer", image, "--no-history", layer)
        run("umoci", "config", image, "--no-history", "--created=1970-01-01T00:00:00Z", *labels)
        run("umoci", "gc", "--layout", root)
        found = filter(Path.is_file, root.rglob("*"))
        return {str(path.relative_to(root)): path.read_bytes() for path in found}


def newest_glibc(library: bytes) -> str:
    """The latest version of the C library that has a symbol which this library needs."""
    versions = re.findall(rb"GLIBC_(\d+)\.(\d+)", library)
    return "{}.{}".format(*max((int(major), int(minor)) for major, minor in versions))


def main() -> None:
    pg_config = os.environ["PG_CONFIG"]
    major = int(re.findall(r"\d+", run(pg_config, "--version"))[0])
    if major < 18:
        sys.exit(f"An extension image needs PostgreSQL 18, and {pg_config} belongs to {major}.")
    files, tag = contents(pg_config), f"{VERSION}-pg{major}"
    archive = builds.TARGET / f"dist/snowflake_ext-{tag}-{os.uname().machine}.oci.tar"
    archive.parent.mkdir(parents=True, exist_ok=True)
    archive.write_bytes(tar(layout(files, tag)))
    print(f"Wrote {archive}")
    glibc = newest_glibc(files["lib/snowflake_ext.so"])
    print(f"Its tag is {tag}. The server's image must have glibc {glibc} or later.")


if __name__ == "__main__":
    main()
