"""Keeping a client going while its server comes and goes."""

import threading
from collections.abc import Callable

import psycopg


def through_outages(session: Callable[[], None], done: threading.Event) -> None:
    """Runs `session` over and over until `done` is set."""
    # A try costs a server that is on its way up or down a new process, and there are many clients.
    while not done.wait(0.1):
        try:
            session()
        except psycopg.OperationalError as error:
            # Only a server that is going or gone may fail us: class 57, or no answer at all.
            if error.sqlstate and not error.sqlstate.startswith("57"):
                raise
