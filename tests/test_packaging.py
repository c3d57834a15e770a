import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
LINKED = ("gen", "templates", "tuned", "tuner")


def test_the_wheel_holds_every_file_of_the_package_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("kernelwright", *LINKED):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        Path(folder, name).relative_to(source).as_posix()
        for folder, _, names in os.walk(source / "kernelwright", followlinks=True)
        for name in names
    }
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
