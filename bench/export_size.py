"""The size of an exported model and the exporter's peak memory, for a small picture and a large one."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from bench.networks import Builder


def network(whole_picture: bool) -> onnx.ModelProto:
    """Three convolutions of 16 channels. A norm and a gate make each output depend on the whole picture."""
    net = Builder()
    x = net.input((1, 3, "height", "width"))
    features = net("Relu", net.conv(x, 3, 16, 3))
    if whole_picture:
        features = net("InstanceNormalization", features, net.random(16), net.random(16))
        features = net("Mul", features, net("Sigmoid", net("GlobalAveragePool", features)))
    features = net("Relu", net.conv(features, 16, 16, 3))
    return net.model(net("Add", net.conv(features, 16, 3, 3), x))


def measure(model: onnx.ModelProto, height: int, width: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "model.onnx"), Path(folder, "out")
        onnx.save(model, path)
        options = ["--shape", f"x=1,3,{height},{width}", "--no-fallback", "--out", str(out)]
        command = [sys.executable, "-m", "kernelwright", "export", str(path), *options]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    seconds = usage.ru_utime + usage.ru_stime
    return f"{size / 1e3:.0f} kB, peak memory {usage.ru_maxrss * 1024 / 1e6:.0f} MB, {seconds:.0f} s of CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(3840, 2160), metavar=("WIDTH", "HEIGHT"))
    large = parser.parse_args().size
    for name, whole_picture in (("convolutions", False), ("with a norm and a global pooling", True)):
        for width, height in ((64, 64), large):
            print(f"{name}, {width}×{height}: {measure(network(whole_picture), height, width)}", flush=True)


if __name__ == "__main__":
    main()
