"""The word error of Whisper on folders of converted speech. It needs transformers and jiwer.

    python -m benchmarks.intelligibility sources/ griffin-lim/ vocoded/

The reference for each file is what Whisper hears in the source of the same name.
"""

import argparse
from pathlib import Path

import jiwer
import librosa
from transformers import WhisperForConditionalGeneration, WhisperProcessor

NAME, RATE, MOST_TOKENS = "openai/whisper-tiny", 16_000, 40


def transcripts(folder, processor, network):
    sounds = [librosa.load(path, sr=RATE)[0] for path in sorted(folder.iterdir())]
    features = processor(sounds, sampling_rate=RATE, return_tensors="pt").input_features
    tokens = network.generate(features, language="en", max_new_tokens=MOST_TOKENS)
    texts = processor.batch_decode(tokens, skip_special_tokens=True)
    return list(map(processor.tokenizer.normalize, texts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.intelligibility", description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    options = parser.parse_args()
    whisper = [
        kind.from_pretrained(NAME) for kind in (WhisperProcessor, WhisperForConditionalGeneration)
    ]
    heard = transcripts(options.sources, *whisper)
    print(f"{len(heard)} sentences, {len(' '.join(heard).split())} words")
    for folder in options.results:
        print(f"{folder}: {jiwer.wer(heard, transcripts(folder, *whisper)):.0%}")
