import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.checkout import copy_checkout


def package_files(parent):
    return {
        Path(folder, name).relative_to(parent).as_posix()
        for folder, _, names in os.walk(parent / "kernelwright", followlinks=True)
        for name in names
    }


def test_the_wheel_holds_every_file_of_the_package_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    copy_checkout(source)
    expected = package_files(source)
    # By way of an sdist, where the links must have become folders.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)

    shutil.rmtree(source)
    command = [sys.executable, "-m", "kernelwright", "generate", "demo", "--variants", "1", "--out", "generated"]
    subprocess.run(command, check=True, cwd=site, env=os.environ | {"PYTHONPATH": ""})
    assert len(list(site.glob("generated/*/*.c"))) == 3

    shutil.rmtree(site / "kernelwright" / "templates")
    command[3:] = ["tune", "generated", "--only", "dcgan.rgb", "--threads", "1", "--tables", "tables"]
    subprocess.run(command, check=True, cwd=site, env=os.environ | {"PYTHONPATH": ""})
    assert len(list(site.glob("tables/*.json"))) == 1


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_install_from_a_git_url_holds_every_file_of_the_package(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    copy_checkout(source)
    # Without the user's settings, which may sign commits, or the variables that name the checkout's own repository.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    environment["GIT_CONFIG_GLOBAL"] = os.devnull
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site, f"git+{source.as_uri()}"]
    for command in ([*git, "init"], [*git, "add", "."], [*git, "commit", "-m", "Start"], install):
        subprocess.run(command, check=True, capture_output=True, cwd=source, env=environment)
    assert package_files(site) == package_files(source)
