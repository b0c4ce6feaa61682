"""Real uv, on small local packages. No registry is asked."""

import os
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from metadata_assets.connectors import environments
from metadata_assets.core.errors import TransientError, UsageError
from tests.services.topics import until
from tests.support.pipeline import invoke

pytestmark = pytest.mark.slow

# A build that says when it has begun, and waits until it is let go.
SLOW_BACKEND = """
import pathlib, shutil, time
def build_wheel(folder, *_, **__):
    with open("began", "a") as file:
        file.write("x")
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return pathlib.Path(shutil.copy(next(pathlib.Path().glob("*.whl")), folder)).name
"""


@pytest.fixture(autouse=True)
def _no_registry(monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "true")


def wheel(folder, name, version="1.0", needs=(), files=None):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in (files or {f"{name}.py": f"VERSION = '{version}'"}).items():
            archive.writestr(member, text)
        archive.writestr(f"{info}/METADATA", "\nRequires-Dist: ".join([*metadata, *needs]))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/RECORD", "")
    return str(path)


@pytest.fixture
def slow_project(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "backend.py").write_text(SLOW_BACKEND)
    (project / "pyproject.toml").write_text(
        '[project]\nname = "slow"\nversion = "1.0"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    wheel(project, "slow")
    return project


def version_in(requirements, module):
    with environments.using(requirements) as environment:
        code = f"import {module}; print({module}.VERSION, end='')"
        return subprocess.check_output([environment.python, "-c", code], text=True)


def leftovers():
    paths = environments.folder().iterdir()
    return [path.name for path in paths if path.suffix != ".lock" and path.name != "cache"]


def test_one_environment_for_each_set_of_requirements(tmp_path):
    a, b = wheel(tmp_path, "a"), wheel(tmp_path, "b")
    assert [version_in(it, "a") for it in ([a, b], [b, a], [a])] == ["1.0"] * 3
    assert sorted(it.requirements for it in environments.built()) == [[a], [a, b]]
    assert f"  {b}\n" in invoke("connectors", "list").stdout


def test_a_new_environment_replaces_those_long_unused(tmp_path):
    a, b = wheel(tmp_path, "a"), wheel(tmp_path, "b")
    with environments.using([a]) as old:
        os.utime(old.manifest, (0, 0))
    version_in([b], "b")
    assert [it.requirements for it in environments.built()] == [[b]]


def test_a_relative_path_is_another_package_in_each_folder(tmp_path, monkeypatch):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        wheel(tmp_path / folder, "a", files={"a.py": f"VERSION = '{folder}'"})
        monkeypatch.chdir(tmp_path / folder)
        assert version_in(["./a-1.0-py3-none-any.whl"], "a") == folder


def test_the_releases_own_pins_hold_unless_a_requirement_rules_them_out(tmp_path):
    wheel(tmp_path, "driver", "1.0"), wheel(tmp_path, "driver", "2.0")
    pins = {"datahub/constraints.txt": "driver==1.0"}
    client = [f"--find-links {tmp_path}", wheel(tmp_path, "client", needs=["driver"], files=pins)]
    assert version_in(client, "driver") == "1.0"
    assert version_in([*client, "driver>=2"], "driver") == "2.0"


def test_a_pin_that_cannot_be_met_is_named_once(tmp_path, caplog):
    caplog.set_level("INFO", "metadata_assets")
    wheel(tmp_path, "db_driver", "2.0"), wheel(tmp_path, "other")
    pins = {"datahub/constraints.txt": "db-driver==1.5 ; python_version > '3'\nother==1.0"}
    client = wheel(tmp_path, "client", needs=["db_driver", "other"], files=pins)
    for own in ("a", "b"):
        assert (
            version_in([f"--find-links {tmp_path}", client, wheel(tmp_path, own)], "db_driver")
            == "2.0"
        )
    [message] = [text for text in caplog.messages if "cannot be met" in text]
    assert message.endswith(": db-driver==1.5")


def test_two_runs_build_it_once(slow_project, caplog):
    caplog.set_level("INFO", "metadata_assets")
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(version_in, [str(slow_project)], "slow") for _ in range(2)]
        until((slow_project / "began").exists)
        (slow_project / "go").touch()
    assert [run.result() for run in runs] == ["1.0", "1.0"]
    assert caplog.text.count("Installing") == 1


def test_a_failed_install_leaves_nothing(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)Cannot install.*missing.*`requirements`"):
        version_in([wheel(tmp_path, "a", needs=["missing"])], "a")
    assert leftovers() == []


def test_an_unreachable_address_may_be_retried_and_keeps_its_token(gms, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    address = gms.url.replace("://", "://ci:t0ken-4711@")
    gms.stop()
    with pytest.raises(TransientError, match=r"connector\.python") as caught:
        version_in([f"a @ {address}/a-1.0-py3-none-any.whl"], "a")
    assert "t0ken-4711" not in str(caught.value)


@pytest.mark.parametrize("then", ["use", "prune"])
def test_a_killed_install_is_never_used(slow_project, then):
    code = f"from {environments.__name__} import using; using([{str(slow_project)!r}]).__enter__()"
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True) as installer:
        until((slow_project / "began").exists)
        os.killpg(installer.pid, signal.SIGKILL)
    assert environments.built() == []
    (slow_project / "go").touch()
    if then == "use":
        assert version_in([str(slow_project)], "slow") == "1.0"
        assert leftovers() == [it.path.name for it in environments.built()]
    else:
        until(lambda: environments.prune(datetime.now(UTC)) or not leftovers())


def test_prune_keeps_what_is_recent_or_in_use(tmp_path):
    old, recent, busy = ([wheel(tmp_path, name)] for name in ("old", "recent", "busy"))
    (environments.folder() / "not-ours").mkdir(parents=True)
    version_in(recent, "recent")
    with environments.using(old) as unused:
        os.utime(unused.manifest, (time.time() - 40 * 86_400,) * 2)
    with environments.using(busy) as running:
        assert invoke("connectors", "prune").stdout == f"Removed {unused.path}\n"
        invoke("connectors", "prune", "--days", "0")
        assert sorted(leftovers()) == [running.path.name, "not-ours"]


def test_downloads_go_with_a_pruned_environment(tmp_path, monkeypatch):
    for name in ("UV_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    old, recent = ([wheel(tmp_path, name)] for name in ("old", "recent"))
    version_in(recent, "recent")
    with environments.using(old) as unused:
        os.utime(unused.manifest, (time.time() - 40 * 86_400,) * 2)
    assert len(list(tmp_path.rglob("old.py"))) == 2
    invoke("connectors", "prune")
    assert list(tmp_path.rglob("old.py")) == []
    assert version_in(recent, "recent") == "1.0"
