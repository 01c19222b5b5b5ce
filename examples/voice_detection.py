"""Find the speech in a recording with Silero VAD, 32 ms at a time, as one would from a microphone.

    python examples/voice_detection.py silero_vad.onnx recording.wav

The model is src/silero_vad/data/silero_vad.onnx in https://github.com/snakers4/silero-vad (MIT licence).
It is recurrent: each call needs the state that the call before it gave, and a stream carries that along.
"""

import argparse
from collections.abc import Iterator
from itertools import groupby

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly

import fwdgraph as fg

RATE, CHUNK, CONTEXT = 16000, 512, 64  # the model also sees the last samples of the chunk before


def samples_of(path: str) -> np.ndarray:
    """One channel at 16 kHz, from -1 to 1."""
    rate, samples = wavfile.read(path)
    if samples.dtype.kind != "f":
        low, high = np.iinfo(samples.dtype).min, np.iinfo(samples.dtype).max + 1
        samples = (samples - (low + high) / 2) / ((high - low) / 2)
    return resample_poly(samples.reshape(len(samples), -1).mean(axis=1), RATE, rate).astype("float32")


def probabilities(model: str, samples: np.ndarray) -> Iterator[float]:
    """For each chunk, how likely it is to be speech."""
    vad = fg.load(model).stream({"state": "stateN"})
    padded = np.pad(samples, (CONTEXT, 0))
    for start in range(0, len(samples) - CHUNK + 1, CHUNK):
        yield vad(input=padded[start : start + CONTEXT + CHUNK], sr=RATE).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("recording", help="a .wav file")
    arguments = parser.parse_args()

    start = 0.0
    for is_speech, run in groupby(
        p > 0.5 for p in probabilities(arguments.model, samples_of(arguments.recording))
    ):
        end = start + len(list(run)) * CHUNK / RATE
        print(f"{start:7.2f} to {end:7.2f} s  {'speech' if is_speech else 'no speech'}")
        start = end


if __name__ == "__main__":
    main()
