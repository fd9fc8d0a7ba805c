"""The layers, and the size of their folders."""

import ast
import re
import subprocess
import sys

import pytest
from support.docs import PROJECT

MAY_IMPORT = {
    "schemas": {"schemas"},
    "store": {"schemas", "store"},
    "streams": {"schemas", "store", "streams"},
    "sdk": {"schemas", "sdk"},
    "services": {"schemas", "store", "streams", "sdk", "services"},
}
MOST_MODULES = 20
SERVER_LIBRARIES = {"confluent_kafka", "aiokafka", "faust", "asyncpg"}
FOLDERS = sorted({file.parent for layer in MAY_IMPORT for file in (PROJECT / layer).rglob("*.py")})


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_above_it(layer):
    imported = set()
    for file in (PROJECT / layer).rglob("*.py"):
        package = file.relative_to(PROJECT).parts[:-1]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                imported.add([*package[: len(package) - node.level + 1], *(node.module or "").split(".")][0])
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert "anabranch" not in ast.unparse(node), f"{file} must import its own package relatively"
    assert "schemas" in imported
    assert imported <= MAY_IMPORT[layer]


def loaded_by(module):
    program = f"import sys, {module}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_the_sdk_loads_no_kafka_or_database_library():
    loaded = loaded_by("anabranch.sdk")
    assert "anabranch.sdk.app" in loaded
    assert not loaded & SERVER_LIBRARIES


def test_the_command_line_loads_no_large_library_before_a_command_runs():
    loaded = loaded_by("anabranch.services.cli.main")
    assert "anabranch.services.cli.channels" in loaded
    assert not loaded & {*SERVER_LIBRARIES, "pydantic", "aiohttp"}


def test_no_folder_holds_more_modules_than_a_reader_can_take_in():
    sizes = {folder: sum(file.stem != "__init__" for file in folder.glob("*.py")) for folder in FOLDERS}
    assert sizes[PROJECT / "store" / "jobs"] > 0
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_each_folder_has_a_docstring_that_names_only_files_that_exist():
    for folder in FOLDERS:
        docstring = ast.get_docstring(ast.parse((folder / "__init__.py").read_text()))
        assert docstring, f"{folder} has no docstring"
        for name in re.findall(r"`([\w/]+(?:\.py|/))`", docstring):
            assert any((base / name).exists() for base in (folder, folder.parent, PROJECT)), f"{folder} names {name}"
