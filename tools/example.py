"""Runs examples/orders on a throw-away server, and leaves a person at a terminal in psql."""

from tools.demo import show
from tools.system import REPOSITORY

RECIPES = sorted((REPOSITORY / "examples/orders").glob("*.sql"))

if __name__ == "__main__":
    show(RECIPES)
