import subprocess
import sys
from pathlib import Path

import pytest

from bench.table import figure, markdown

WORKLOAD = """
[[problem]]
name = "up"
op = "conv_transpose"
input = [1, 4, 5, 6]
out_channels = 3
kernel = 3
stride = 2
padding = 1
output_padding = 1

[[problem]]
name = "atrous"
op = "batch_to_space"
input = [4, 3, 5, 5]
block = 2
crop = [0, 0, 1, 1]
"""


def test_a_peer_agrees_with_the_reference_in_both_layouts_and_gets_a_ratio(tmp_path):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    (tmp_path / "small.toml").write_text(WORKLOAD)
    command = [sys.executable, "-m", "bench.cpu", tmp_path / "small.toml", "--rounds", "1", "--peers", "onnxruntime"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0 and "left out" not in run.stderr and "refused" not in run.stderr, run.stderr
    rows = [line for line in run.stdout.splitlines() if line.startswith(("| up ", "| atrous "))]
    assert len(rows) == 2 and all(row.count("×") == 2 and "–" not in row for row in rows)


def test_a_table_drops_empty_columns_and_keeps_names_as_text():
    table = markdown(["Row", "Absent", "ms"], [["a|b", "", figure(0.012345, 1e3)]])
    assert table.splitlines() == ["| Row  |   ms |", "| ---- | ---: |", r"| a\|b | 12.3 |"]
