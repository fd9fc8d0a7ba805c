"""The commands that bring their own Kafka and PostgreSQL, and the wheel that they come in."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from support.docs import PROJECT
from support.system import APPS, until

from anabranch.sdk import Client
from anabranch.services.local.deployment import COMMAND

LAYERS = "schemas", "store", "streams", "sdk", "services"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for layer in LAYERS:
        shutil.copytree(PROJECT / layer, copy / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for file in "pyproject.toml", "topics.yaml", "README.md":
        shutil.copy(PROJECT / file, copy)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=copy, check=True)
    return next((copy / "dist").glob("*.whl"))


def test_the_wheel_holds_every_module_and_data_file_under_one_name(wheel):
    files = [file for layer in LAYERS for file in (PROJECT / layer).rglob("*") if "__pycache__" not in file.parts]
    wanted = {f"anabranch/{file.relative_to(PROJECT)}" for file in [*files, PROJECT / "topics.yaml"] if file.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == wanted


def test_the_demo_runs_from_the_wheel_beside_a_users_own_schemas(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    (tmp_path / "schemas.py").write_text("raise SystemExit('the wrong schemas')")
    # No `site`, so that the checkout's editable install cannot stand in for the wheel.
    path = os.pathsep.join([str(tmp_path / "site"), str(Path(pytest.__file__).parent.parent)])
    command = [sys.executable, "-S", "-m", "anabranch.services.cli.main", "demo"]
    demo = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    before, after = demo.stdout.split("Retrying the main job runs 1 subjob again")
    assert "sync-people  error" in before
    assert "payroll  119 done, 1 error" in before
    assert "sync-people  done" in after


def test_the_command_tells_its_version():
    printed = subprocess.run([*COMMAND, "--version"], capture_output=True, text=True, check=True).stdout
    assert printed == f"anabranch {metadata.version('anabranch')}\n"


def test_without_the_local_extra_the_message_names_it():
    program = "import sys; sys.modules['rattler'] = None; from anabranch.services.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "demo"], capture_output=True, text=True)
    assert (result.returncode, "`local` extra" in result.stderr, "Traceback" in result.stderr) == (1, True, False)


async def test_dev_keeps_its_data_reloads_and_leaves_no_process_even_after_a_kill(tmp_path):
    env, apps = tmp_path / "data" / "env", shutil.copytree(APPS, tmp_path / "apps")

    async def start():
        command = [*COMMAND, "dev", str(apps / "main.py"), "--dir", str(env.parent), "--port", "0"]
        env.unlink(missing_ok=True)
        process = subprocess.Popen(command, env=os.environ | {"TEST_FOLDER": str(tmp_path)})
        await until(lambda: env.exists() or process.poll() is not None)
        variables = dict(line.split("=", 1) for line in env.read_text().splitlines())
        assert variables.keys() == {"ANABRANCH_URL", "ANABRANCH_TOKEN", "ANABRANCH_KAFKA", "ANABRANCH_DATABASE"}
        assert env.stat().st_mode & 0o777 == 0o600
        assert ((env.parent / "secrets").is_dir(), (env.parent / ".gitignore").read_text()) == (True, "*\n")
        return process, Client(variables["ANABRANCH_URL"], variables["ANABRANCH_TOKEN"])

    async def end(process, number):
        family = psutil.Process(process.pid).children(recursive=True)
        assert len(family) > 6
        process.send_signal(number)
        await asyncio.to_thread(process.wait)
        await until(lambda: not any(map(is_alive, family)))
        return process.returncode

    process, client = await start()
    try:
        async with client:
            first = await client.wait((await client.start("publish", {"messages": [{}]})).id, 90)
        await end(process, signal.SIGKILL)

        process, client = await start()
        async with client:
            assert (await client.job(first.id)).status == "done"
            assert (await client.wait((await client.start("publish", {"messages": [{}]})).id, 90)).status == "done"

            (apps / "main.py").write_text(f"{(APPS / 'main.py').read_text()}\napp.flow('added')(publish)\n")

            async def has_the_new_flow():
                return "added" in [flow.name for flow in await client.flows()]

            await until(has_the_new_flow)
        assert await end(process, signal.SIGINT) == 0
    finally:
        process.kill()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
