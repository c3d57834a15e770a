import tempfile

import pytest

from tests.tuner import toy


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """A temporary folder of the test's own, so that it shares no device lock and its workers can be found."""
    folder = tmp_path_factory.mktemp("tmp")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    toy.wait_until(lambda: not toy.workers_under(folder), seconds=5)


@pytest.fixture
def tables(tmp_path):
    return tmp_path / "tables"


@pytest.fixture
def variants(monkeypatch):
    """Sets the toy problem's variants."""
    return lambda *ways, **options: toy.install(*ways, patch=monkeypatch.setattr, **options)
