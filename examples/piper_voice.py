"""Speech from a Piper voice.

    python examples/piper_voice.py [--device opencl] [--out speech.wav]

The whole voice is one model: its text encoder, the flows that draw each phoneme's duration, and its vocoder. It takes
any number of phonemes, and the length of its output depends on them. Needs onnx and huggingface_hub.
"""

import argparse
import json
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import kernelwright as kw

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðɪs vˈɔɪs ɪz mˈeɪd baɪ tɹænspˈoʊzd kˌɑːnvəlˈuːʃənz."


def inputs_for(phonemes: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` is the JSON file beside the voice."""
    codes, noise = settings["phoneme_id_map"], settings["inference"]
    symbols = "^_" + "".join(f"{phoneme}_" for phoneme in phonemes) + "$"
    ids = np.array([[code for symbol in symbols for code in codes[symbol]]])
    scales = np.array([noise["noise_scale"], noise["length_scale"], noise["noise_w"]], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("speech.wav"))
    options = parser.parse_args()

    settings = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    voice = kw.Runtime(options.device).load_model(hf_hub_download(REPOSITORY, VOICE))
    audio, rate = voice(inputs_for(PHONEMES, settings))["output"].reshape(-1), settings["audio"]["sample_rate"]

    with wave.open(str(options.out), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((audio * 32767).astype("<i2").tobytes())
    print(f"Wrote {audio.size / rate:.1f} s of speech to {options.out}")


if __name__ == "__main__":
    main()
