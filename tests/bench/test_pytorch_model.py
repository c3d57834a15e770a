"""The GPU benchmark's peer, on the CPU: it must be the same network as the file."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("onnxruntime")

from bench import networks  # noqa: E402
from bench.peers.pytorch_model import as_module  # noqa: E402
from tests.support.models import random_inputs, session  # noqa: E402

SMALL = {
    "unet": {"size": 32, "width": 4},
    "segnet": {"size": 32, "widths": (4, 8)},
    "fsrcnn": {"size": 16},
    "espcn": {"size": 16},
    "compact_esrgan": {"size": (12, 16), "width": 8, "depth": 2},
    "dcgan": {"batch": 2, "width": 4},
    "mobile_fpn": {"size": 64},
    "mobilenet_v2": {"size": 32, "classes": 10},
    "deeplab_v3": {"size": 64, "width": 16},
    "hifigan": {"frames": 4, "width": 32},
}


@pytest.mark.parametrize("name", SMALL)
def test_the_module_gives_onnx_runtimes_result(name):
    model = getattr(networks, name)(**SMALL[name])
    engine = session(model.SerializeToString())
    inputs = random_inputs({port.name: port.shape for port in engine.get_inputs()})
    (expected,) = engine.run(None, inputs)
    result = as_module(model)(*map(torch.from_numpy, inputs.values())).numpy(force=True)
    assert result.shape == expected.shape
    assert np.linalg.norm(result - expected) < 1e-4 * np.linalg.norm(expected)
