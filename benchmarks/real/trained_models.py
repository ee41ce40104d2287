"""Writes the trained models that `shrinking.py` shrinks, and MiniLM's inputs. It downloads them from Hugging Face.

Each classifier is one of timm's ImageNet networks with a linear head, fitted to the training images of ten classes.
"""

import argparse
import re
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

CLASSIFIERS = ["resnet18.a1_in1k", "resnet50.a1_in1k", "mobilenetv2_100.ra_in1k"]
SIDE = 112
MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = 64
REPAIR_SENTENCES = 1000
TEST_SENTENCES = 300
# Debian keeps some licences here. Their prose is far from that of Python's manual.
LICENCES = Path("/usr/share/common-licenses")


def prepared(images):
    resized = [np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR)) for image in images]
    values = (np.stack(resized) / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
    return torch.tensor(values.transpose(0, 3, 1, 2), dtype=torch.float32)


def write_classifier(name, images, labels, path):
    model = timm.create_model(name, pretrained=True, num_classes=int(labels.max()) + 1).eval()
    with torch.no_grad():
        batches = images.split(100)
        features = torch.cat([model.forward_head(model.forward_features(batch), pre_logits=True) for batch in batches])
    head = model.get_classifier()
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=300, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = torch.nn.functional.cross_entropy(head(features), labels) + head.weight.square().sum() / 2 / len(labels)
        value.backward()
        return value

    optimiser.step(loss)
    names = {"input_names": ["image"], "output_names": ["logits"]}
    torch.onnx.export(model, (images[:1],), path, dynamo=True, external_data=False, verbose=False, **names)


def sentences(texts):
    """Returns the different sentences of plain prose in some texts, in random order."""
    parts = (part for text in texts for part in re.split(r"(?<=\.) ", " ".join(text.split())))
    prose = sorted({part for part in parts if len(part) > 40 and sum(map(str.isalpha, part)) > 0.7 * len(part)})
    return np.random.default_rng(0).permutation(prose).tolist()


def write_minilm(folder):
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "minilm.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding(length=TOKENS)
    tokenizer.enable_truncation(TOKENS)
    manual = sentences(topics.values())
    sets = {
        "repair": manual[:REPAIR_SENTENCES],
        "manual": manual[REPAIR_SENTENCES:][:TEST_SENTENCES],
        "licences": sentences(path.read_text() for path in sorted(LICENCES.iterdir()))[:TEST_SENTENCES],
    }
    for name, texts in sets.items():
        encoded = tokenizer.encode_batch(texts)
        np.savez(
            folder / f"minilm-{name}.npz",
            input_ids=[one.ids for one in encoded],
            attention_mask=[one.attention_mask for one in encoded],
            token_type_ids=[one.type_ids for one in encoded],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="an .npz with x_train and y_train")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--classifiers", nargs="*", default=CLASSIFIERS)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    with np.load(options.images) as data:
        np.savez(options.folder / "unlabelled.npz", images=data["x_train"])
        images, labels = prepared(data["x_train"]), torch.tensor(data["y_train"], dtype=torch.int64)
    for name in options.classifiers:
        write_classifier(name, images, labels, options.folder / f"{name.partition('.')[0]}.onnx")
    write_minilm(options.folder)


if __name__ == "__main__":
    main()
