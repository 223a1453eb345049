"""The Hugging Face Trainer, on an image folder under `with_transform`."""

import hugging_face
import recording
from datasets import load_dataset
from torchvision import transforms
from transformers import ViTConfig, ViTForImageClassification, set_seed

augment = transforms.Compose(
    [
        transforms.RandomResizedCrop(96),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.5] * 3, [0.5] * 3),
    ]
)


def prepare(rows: dict[str, list]) -> dict[str, list]:
    return {"pixel_values": [augment(image.convert("RGB")) for image in rows["image"]], "labels": rows["label"]}


if __name__ == "__main__":
    options = recording.arguments(workers=0)
    set_seed(0)
    dataset = load_dataset("imagefolder", data_dir=options.data, split="train").with_transform(prepare)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = ViTForImageClassification(ViTConfig(image_size=96, patch_size=16, num_labels=4, **sizes))
    hugging_face.train(model, dataset, options)
