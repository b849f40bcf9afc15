"""Clusters. These tests run on any PostgreSQL that has Citus, and are skipped on others."""

import pytest

from support.gene_columns import ROWS, SHOP, TABLES
from support.helpers import Session
from tools import citus


@pytest.fixture
def citus_box(box):
    if not citus.is_installed(box):
        pytest.skip("Citus is not installed")
    return box


@pytest.fixture
def nodes(citus_box):
    """The coordinator and its two workers."""
    return citus.cluster(citus_box)


@pytest.fixture
def coordinator(nodes):
    return Session(nodes[0])


@pytest.fixture
def shop(coordinator):
    """A session on the coordinator, once the shop has been distributed with its rows."""
    coordinator.run(f"{SHOP}; {ROWS}; SELECT gene_distribute({TABLES}, dry_run => false)")
    return coordinator
