"""What the tests of client libraries share."""

import os
import shutil
import sys

import pytest

from tools.system import run

needs_node = pytest.mark.skipif(
    not (shutil.which("node") and os.path.isdir(os.environ.get("NODE_PATH", ""))),
    reason="Node.js and npm are not installed",
)


def django_project(db, home, models):
    """Writes a project with one app, `shop`, and returns a function that runs its commands."""
    (home / "shop").mkdir()
    (home / "shop/__init__.py").touch()
    (home / "shop/models.py").write_text(models)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": db.database}
    (home / "project.py").write_text(
        f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {database}}}"
    )
    environment = db.server.client_environment() | {"DJANGO_SETTINGS_MODULE": "project"}

    def manage(*arguments):
        return run(sys.executable, "-m", "django", *arguments, env=environment, cwd=home)

    return manage


def run_module(db, source):
    """The output of a module of JavaScript, whose clients connect to the session's database."""
    # An import ignores NODE_PATH, and looks for node_modules in the working directory.
    home = os.path.dirname(os.environ["NODE_PATH"])
    environment = db.server.client_environment(db.database)
    return run("node", "--input-type=module", input=source, cwd=home, env=environment)
