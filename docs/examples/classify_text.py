"""Fine-tunes a small BERT to sort requests by topic, and exports it to ONNX.

The requests are made from the templates and words below, which a language model wrote and labelled. The
held-out ones use words that training never sees, so only what the model knew before can place them.
"""

import argparse
from pathlib import Path

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import mxgluon as mx
from mxgluon import autograd, gluon, np

MODEL, BATCH_SIZE = "sentence-transformers/all-MiniLM-L6-v2", 16
TEMPLATES = "Tell me about {}.", "I have a question on {}.", "Who here knows much about {}?", "{}, please"
TOPICS = {
    "food": "bread soup cheese pasta apples rice curry salad pancakes onions noodles stew",
    "sport": "tennis rowing football cycling golf boxing rugby skiing hockey cricket fencing baseball",
    "music": "violins jazz opera drums choirs guitars sonatas blues trumpets reggae pianos symphonies",
}


def encoded(tokenizer, words):
    """The ids, the mask and the labels of each template with some words of each topic."""
    pairs = [(word, label) for label, text in enumerate(TOPICS.values()) for word in text.split()[words]]
    rows = [tokenizer.encode(template.format(word)) for word, _ in pairs for template in TEMPLATES]
    rows = [x.ids[: sum(x.attention_mask)] for x in rows]
    ids = numpy.array([[*row, *[0] * (max(map(len, rows)) - len(row))] for row in rows], "int32")
    return ids, (ids != 0).astype("int32"), numpy.repeat([label for _, label in pairs], len(TEMPLATES))


def main(output):
    mx.random.seed(0)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from its version 1
    training = gluon.data.ArrayDataset(*(np.array(x, "int32") for x in encoded(tokenizer, slice(8))))

    net = gluon.model_zoo.from_pretrained(MODEL, num_labels=len(TOPICS))
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 1e-4})
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
    for epoch in range(1, 4):
        for ids, mask, labels in gluon.data.DataLoader(training, BATCH_SIZE, shuffle=True):
            with autograd.record():
                loss = cross_entropy(net(ids, mask), labels)
            loss.backward()
            trainer.step(len(ids))
        print(f"epoch {epoch}: loss {float(loss.mean()):.3f}", flush=True)

    ids, mask, labels = encoded(tokenizer, slice(8, None))
    logits = net(np.array(ids, "int32"), np.array(mask, "int32")).asnumpy()
    print(f"Held-out accuracy: {100 * (logits.argmax(axis=1) == labels).mean():.0f}%")

    output.mkdir(parents=True, exist_ok=True)
    axes = [{0: "batch", 1: "length"}] * 2
    path = net.export_onnx(output / "topics.onnx", ids, mask, input_names=["ids", "mask"], dynamic_axes=axes)
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"ids": ids[:5], "mask": mask[:5]})
    print(f"Wrote {path}. ONNX Runtime differs by: {abs(theirs - logits[:5]).max():.7f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build"), help="the folder for the ONNX file")
    main(parser.parse_args().output)
