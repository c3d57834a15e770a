"""Speech from a Piper voice, with its vocoder on kernelwright.

    python examples/piper_vocoder.py [--device opencl] [--out speech.wav]

The voice's text encoder has attention and sizes that depend on the data, so ONNX Runtime runs it. The vocoder,
a HiFi-GAN that takes most of the time, is saved as vocoder.onnx, which `kernelwright tune` also takes.
Needs onnx, onnxruntime and huggingface_hub.
"""

import argparse
import json
import wave
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import kernelwright as kw

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðɪs vˈɔɪs ɪz mˈeɪd baɪ tɹænspˈoʊzd kˌɑːnvəlˈuːʃənz."


def vocoder_of(voice: onnx.ModelProto) -> onnx.ModelProto:
    """The nodes under /dec/, from "latent" (1, channels, frames) to "audio" (1, 1, samples)."""
    nodes = [node for node in voice.graph.node if node.name.startswith("/dec/")]
    read = {name for node in nodes for name in node.input}
    weights = {tensor.name: tensor for tensor in voice.graph.initializer if tensor.name in read}
    latent = onnx.helper.make_tensor_value_info(
        "latent", onnx.TensorProto.FLOAT, [1, weights[nodes[0].input[1]].dims[1], "frames"]
    )
    audio = onnx.helper.make_tensor_value_info("audio", onnx.TensorProto.FLOAT, [1, 1, "samples"])
    graph = onnx.helper.make_graph(nodes, "vocoder", [latent], [audio], list(weights.values()))
    graph.node[0].input[0], graph.node[-1].output[0] = latent.name, audio.name
    return onnx.helper.make_model(graph, opset_imports=voice.opset_import, ir_version=voice.ir_version)


def speak_with_onnx_runtime(voice: onnx.ModelProto, settings: dict[str, Any], phonemes: str) -> list[Any]:
    """The whole voice's audio, and what its vocoder was given."""
    first = next(node for node in voice.graph.node if node.name.startswith("/dec/"))
    voice.graph.output.append(onnx.helper.make_empty_tensor_value_info(first.input[0]))
    codes, noise = settings["phoneme_id_map"], settings["inference"]
    symbols = "^_" + "".join(f"{phoneme}_" for phoneme in phonemes) + "$"
    ids = np.array([[code for symbol in symbols for code in codes[symbol]]])
    scales = np.array([noise["noise_scale"], noise["length_scale"], noise["noise_w"]], np.float32)
    session = onnxruntime.InferenceSession(voice.SerializeToString())
    return list(session.run(None, {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("speech.wav"))
    options = parser.parse_args()

    voice = onnx.load(hf_hub_download(REPOSITORY, VOICE))
    settings = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    path = options.out.with_name("vocoder.onnx")
    onnx.save(vocoder_of(voice), path)
    onnxruntime.set_seed(0)  # the same number of frames each time, so the same kernels
    expected, latent = speak_with_onnx_runtime(voice, settings, PHONEMES)

    vocoder = kw.Runtime(options.device).load_model(path, shapes={"latent": latent.shape})
    audio = vocoder({"latent": latent})["audio"].reshape(-1)

    with wave.open(str(options.out), "wb") as file:
        file.setparams((1, 2, settings["audio"]["sample_rate"], 0, "NONE", ""))
        file.writeframes((audio * 32767).astype("<i2").tobytes())
    print(
        f"Wrote {options.out}; it differs from ONNX Runtime's by at most {np.abs(audio - expected.ravel()).max():.1e}."
    )
    print(f"To tune it: kernelwright tune {path} --shape latent={','.join(map(str, latent.shape))} --budget 5m")


if __name__ == "__main__":
    main()
