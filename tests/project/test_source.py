"""The tree is as docs/internals/architecture.md says: in features and layers, without a cycle."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

from tools.system import REPOSITORY

pytestmark = pytest.mark.once

SOURCE, SQL = REPOSITORY / "src", REPOSITORY / "sql"
FEATURES = {"ids", "time", "text", "sealed", "counters", "claims", "genes", "horizon"}
FEATURES |= {"adoption", "moves", "calendar", "citus", "portable", "check"}
# From the lowest up. Within a set, any order will do that has no cycle.
LAYERS = {
    SOURCE: [{"errors"}, {"pg"}, {"config"}, {"common", *FEATURES}, {"planner"}],
    SOURCE / "pg": [
        {"datum"},
        {"backend"},
        {"storage"},
        {"catalog"},
        {"executor"},
        {"planner"},
        {"commands"},
    ],
}
CODE = ["arith", "src", "sql", "tests", "tools", "docs"]


def uncommented(path):
    return re.sub(r"//.*|pub\(in .*?\)" if path.suffix == ".rs" else r"--.*", "", path.read_text())


def paths_in(code):
    """Each path as a list of names, with `a::{b, c}` spelled out as `a::b` and `a::c`."""

    def spell_out(match):
        return ", ".join(match[1] + name.strip() for name in match[2].split(","))

    while (flat := re.sub(r"((?:\w+::)+)\{([^{}]*)\}", spell_out, code)) != code:
        code = flat
    return [path.split("::") for path in re.findall(r"\w+(?:::\w+)+", code)]


def used_modules(file, crate):
    """The modules of its own crate that a file names, each as a path without a suffix."""
    own = file.parent if file.stem in ("mod", "lib") else file.with_suffix("")
    declared = re.findall(r"\bmod (\w+);", code := uncommented(file))
    for names in paths_in(code):
        if names[0] in ("crate", "super", *declared):
            module = own
            for name in names:
                step = {"crate": crate, "super": module.parent}.get(name, module / name)
                if not (step.is_dir() or step.with_suffix(".rs").exists()):
                    break
                module = step
            yield module


def rust_graph(folder, crate):
    """What each file or folder directly in `folder` uses of the others. Its own file is "mod"."""

    def member(module):
        return (module.relative_to(folder).parts or ["mod"])[0].removesuffix(".rs")

    graph = defaultdict(set)
    for file in folder.rglob("*.rs"):
        inside = [each for each in used_modules(file, crate) if each.is_relative_to(folder)]
        graph[member(file)] |= set(map(member, inside)) - {member(file)}
    return graph


def sql_graph():
    """The files of the install script in their order, each with those whose objects it names."""
    lines = map(str.split, re.findall(r"(?m)^[a-z].*", (SQL / "order").read_text()))
    parts = [f"{folder}/{file}" for folder, *files in lines for file in files]
    code = {part: uncommented(SQL / f"{part}.sql") for part in parts}
    creation = r"CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE|TYPE|VIEW|TABLE|SEQUENCE) ([\w.]+)"
    homes = {name: part for part in parts for name in re.findall(creation, code[part])}
    # A public name counts where it is called. Messages have such names too, but no schema.
    use = r"snowflake_internal\.\w+|(?<=%I\.)\w+(?=\()"
    return {
        part: {homes[name] for name in re.findall(use, code[part]) if name in homes} - {part}
        for part in parts
    }


def folders(root):
    found = [root, *root.rglob("*/")]
    return [path for path in found if path.is_dir() and "__pycache__" not in path.parts]


def test_paths_are_followed_through_groups_and_parents():
    assert paths_in("use crate::{a::{b, c}, d};") == [
        ["crate", "a", "b"],
        ["crate", "a", "c"],
        ["crate", "d"],
    ]
    assert {"errors", "pg", "config"} <= rust_graph(SOURCE, SOURCE)["ids"]
    assert "plan" in rust_graph(SOURCE / "pg/planner", SOURCE)["hooks"]
    assert "common/locks" in sql_graph()["moves/locks"]


@pytest.mark.parametrize("crate", [SOURCE, REPOSITORY / "arith/src"], ids=["src", "arith"])
def test_no_folder_of_rust_has_a_cycle(crate):
    for folder in folders(crate):
        graphlib.TopologicalSorter(rust_graph(folder, crate)).prepare()


@pytest.mark.parametrize("folder", LAYERS, ids=lambda folder: folder.name)
def test_a_layer_of_rust_uses_none_above_it(folder):
    height = {name: n for n, names in enumerate(LAYERS[folder]) for name in names}
    for user, used in rust_graph(folder, SOURCE).items():
        if user not in ("lib", "mod"):
            assert [name for name in used if height[name] > height[user]] == [], user


def test_a_file_of_sql_uses_only_those_before_it():
    graph = sql_graph()
    paths = set(SQL.glob("*/**/*.sql")) - set(SQL.glob("updates/**/*.sql"))
    files = {str(path.relative_to(SQL).with_suffix("")) for path in paths}
    assert set(graph) == files
    order = list(graph)
    later = {part: used & set(order[n:]) for n, (part, used) in enumerate(graph.items())}
    assert {part: used for part, used in later.items() if used} == {}


def test_a_feature_has_the_same_name_everywhere():
    def names(root):
        return {
            path.name for path in folders(REPOSITORY / root) if path.parent == REPOSITORY / root
        }

    assert names("sql") == FEATURES | {"common", "updates"}
    assert names("src") <= FEATURES | {"common", "config", "errors", "pg"}
    assert names("arith/src") <= FEATURES | {"layouts"}
    others = {"faults", "upgrade", "ecosystem", "project", "support", "sql", "expected"}
    assert names("tests") == FEATURES | others
    assert {page.stem for page in REPOSITORY.glob("docs/*/*.md")} >= FEATURES


def test_no_folder_is_crowded():
    counts = {
        folder: sum(map(Path.is_file, folder.iterdir()))
        for root in CODE
        for folder in folders(REPOSITORY / root)
    }
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_only_src_pg_knows_the_version_of_postgresql():
    files = [*SOURCE.rglob("*.rs"), *SQL.glob("*/**/*.sql")]
    asks = r'feature = "|server_version|PG_VERSION'
    askers = {file for file in files if re.search(asks, file.read_text())}
    assert askers and all(file.is_relative_to(SOURCE / "pg") for file in askers)


def test_no_sql_reads_a_node_dump():
    """That format is private. Ask expression_parts() instead."""
    trees = (
        "adbin|conbin|ev_action|indexprs|indpred|partexprs|polqual|prosqlbody|relpartbound|tgqual"
    )
    reads = rf"\b({trees})\)?(::text|\s+(~|LIKE))|:(funcid|varattno|opfuncid|consttype)\b"
    assert [file for file in SQL.glob("*/**/*.sql") if re.search(reads, file.read_text())] == []
