import pytest

from support.portable import hosted


@pytest.fixture
def host(db):
    """An ordinary role's session in its own database, with a portable edition and no extension."""
    name = f"{db.database}_hosted"
    with hosted(db.server, name) as session:
        yield session
    db.run(f"DROP DATABASE {name} (FORCE)")
