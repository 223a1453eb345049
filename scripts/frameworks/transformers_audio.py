"""The Hugging Face Trainer, on an audio folder that is resampled as it is read. A sample is a random second."""

import random

import hugging_face
import recording
from datasets import Audio, load_dataset
from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2ForSequenceClassification, set_seed

RATE = 16_000
extractor = Wav2Vec2FeatureExtractor(sampling_rate=RATE)


def prepare(rows: dict[str, list]) -> dict[str, list]:
    waves = [audio["array"] for audio in rows["audio"]]
    starts = [random.randrange(len(wave) - RATE) for wave in waves]
    seconds = [wave[start : start + RATE] for wave, start in zip(waves, starts, strict=True)]
    return {"input_values": extractor(seconds, sampling_rate=RATE)["input_values"], "labels": rows["label"]}


if __name__ == "__main__":
    options = recording.arguments(workers=0)
    set_seed(0)
    dataset = load_dataset("audiofolder", data_dir=options.data, split="train")
    dataset = dataset.cast_column("audio", Audio(sampling_rate=RATE)).with_transform(prepare)
    config = Wav2Vec2Config(
        conv_dim=[8, 8],
        conv_kernel=[40, 10],
        conv_stride=[40, 10],
        num_conv_pos_embeddings=4,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=1,
        classifier_proj_size=16,
        num_labels=4,
    )
    hugging_face.train(Wav2Vec2ForSequenceClassification(config), dataset, options)
