from kernelwright.backends import open_device
from kernelwright.tuner import ceilings


def test_ceilings_are_measured_and_kept_for_the_report(device, tables, monkeypatch):
    monkeypatch.setattr(ceilings, "COPY_BYTES", 2**22)
    opened = open_device(device)
    assert ceilings.stored_ceilings(tables, opened.hardware) is None
    ceilings.record_ceilings(tables, opened)
    # Wide bounds: they catch a loop that the compiler removed, or a wrong unit.
    flops, bandwidth = ceilings.stored_ceilings(tables, opened.hardware)
    assert 1e7 < flops / opened.target.cores < 2e12
    assert 1e7 < bandwidth < 2e13
    ceilings.ceilings_path(tables, opened.hardware).write_text("[")
    assert ceilings.stored_ceilings(tables, opened.hardware) is None
