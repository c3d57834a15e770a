"""What --out names is what it gets, or the command refuses before it writes."""

import pytest

from tests.support.cli import run


@pytest.mark.parametrize(
    ("command", "name", "advice"),
    [
        ("report", "report.pdf", "report.html"),
        ("merge .", "all.json", "all"),
        ("generate demo --only dcgan.rgb --variants 1", "kernel.c", "kernel"),
        ("export demo --only dcgan.rgb", "library.tar.gz", "library"),
        ("precompile demo --only dcgan.rgb", "kernels.so", "kernels"),
    ],
)
def test_a_name_of_another_format_is_refused(command, name, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = run(*command.split(), "--out", name)
    assert outcome.status == 2 and outcome.err.endswith(f"give --out a name such as {advice}\n")
    assert not list(tmp_path.iterdir())
