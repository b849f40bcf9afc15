"""Writes an OCI image of the extension's files alone, for CloudNativePG to mount as a volume.

The result is an OCI archive: an image layout in a tar file. It has no times or owners of its
own, so the same files always give the same digest.
"""

import gzip
import hashlib
import io
import json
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

OCI = "application/vnd.oci.image"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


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


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def to_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def layout(files: Files, tag: str) -> Files:
    """The image layout of one layer with those files."""
    blobs: Files = {}

    def store(media_type: str, data: bytes) -> dict[str, object]:
        blobs[f"blobs/{digest(data).replace(':', '/')}"] = data
        return {"mediaType": f"{OCI}.{media_type}", "digest": digest(data), "size": len(data)}

    layer, machine = tar(files), os.uname().machine
    platform = {"os": "linux", "architecture": ARCHITECTURES.get(machine, machine)}
    facts = {"title": "snowflake_ext", "version": VERSION, "licenses": "PostgreSQL"}
    labels = {f"org.opencontainers.image.{name}": value for name, value in facts.items()}
    config = {
        **platform,
        "config": {"Labels": labels},
        "rootfs": {"type": "layers", "diff_ids": [digest(layer)]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": store("config.v1+json", to_json(config)),
        "layers": [store("layer.v1.tar+gzip", gzip.compress(layer, mtime=0))],
    }
    entry = store("manifest.v1+json", to_json(manifest))
    entry |= {"platform": platform, "annotations": {"org.opencontainers.image.ref.name": tag}}
    index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": [entry]}
    marker = {"imageLayoutVersion": "1.0.0"}
    return blobs | {"index.json": to_json(index), "oci-layout": to_json(marker)}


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
