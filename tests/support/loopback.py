"""Running programs that can listen only on TCP, so that they reach nothing but each other."""

import contextlib
import http.client
import os
import shutil
import socket

import pytest

from tools.sandbox import spawn

HOST = "127.0.0.1"


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


@contextlib.contextmanager
def reserved_port():
    """A free port, which the kernel gives to nobody else even while our program is down.

    A socket that is bound but doesn't listen lets in a program that sets SO_REUSEADDR too.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


def bare_environment(home):
    """Without the user's proxies, and any ETCD_ or PATRONI_ variable that names a real service."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {"HOME": str(home)}


def launch(command, home, environment=None, **options):
    return spawn(command, home, env=bare_environment(home) | (environment or {}), **options)


@contextlib.contextmanager
def running(command, home, environment=None):
    with launch(command, home, environment) as process:
        try:
            yield process
        finally:
            process.kill()


def get(port, path):
    """The body of a page, or None if nothing listens yet or the status is not 200."""
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        except ConnectionError:
            return None
