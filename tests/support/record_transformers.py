"""Makes tiny random models with `transformers`, and records their checkpoints and outputs for the tests.

Run it with a Python that has `transformers` and `torch`: `python -m tests.support.record_transformers`.
With `--published FILE` it records published models instead, for tests/gluon/model_zoo/check_published.py.
"""

import argparse
import io
import json
import tempfile
import zipfile
from pathlib import Path

import numpy

RECORDED = Path(__file__).parents[1] / "gluon" / "model_zoo" / "transformers.zip"
_SIZES = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=12)
_TEXT = dict(vocab_size=31, max_position_embeddings=24, **_SIZES)
_DISTILLED = dict(vocab_size=31, max_position_embeddings=24, dim=8, n_layers=2, n_heads=2, hidden_dim=12)
_GPT2 = dict(vocab_size=31, n_positions=24, n_embd=8, n_layer=2, n_head=2, bos_token_id=1, eos_token_id=2)
_LLAMA = {**_TEXT, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
_LLAMA3 = dict(rope_type="llama3", rope_theta=40.0, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
_HEADS = "Model", "ForSequenceClassification", "ForTokenClassification", "ForMaskedLM"

# By name: the architecture and its settings.
TINY = {
    **{f"Bert{x}": (f"Bert{x}", {**_TEXT, "num_labels": 3}) for x in _HEADS},
    **{
        f"Roberta{x}": (f"Roberta{x}", {**_TEXT, "hidden_act": "relu", "type_vocab_size": 1})
        for x in _HEADS[1:]
    },
    **{f"DistilBert{x}": (f"DistilBert{x}", _DISTILLED) for x in (*_HEADS, "ForQuestionAnswering")},
    "XLMRobertaModel": ("XLMRobertaModel", {**_TEXT, "hidden_act": "gelu_fast", "layer_norm_eps": 0.1}),
    "gpt2": ("GPT2LMHeadModel", _GPT2),
    "gpt2-untied": ("GPT2LMHeadModel", {**_GPT2, "tie_word_embeddings": False, "n_inner": 10}),
    "gpt2-headless": ("GPT2Model", {**_GPT2, "activation_function": "quick_gelu"}),
    "llama": ("LlamaForCausalLM", {**_LLAMA, "tie_word_embeddings": True}),
    "llama3": ("LlamaForCausalLM", {**_LLAMA, "rope_parameters": _LLAMA3, "attention_bias": True}),
    "llama-linear": (
        "LlamaModel",
        {**_TEXT, "rope_parameters": dict(rope_type="linear", factor=3.0), "mlp_bias": True},
    ),
    "vit": ("ViTForImageClassification", {**_SIZES, "image_size": 8, "patch_size": 4, "num_labels": 5}),
    "vit-headless": ("ViTModel", {**_SIZES, "image_size": [8, 12], "patch_size": [4, 3], "qkv_bias": False}),
}
_SENTENCES = [
    "The capital of France is Paris, and that of Spain",
    "Water boils when it is heated to one hundred degrees",
]
PUBLISHED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "google-bert/bert-base-uncased",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "dslim/bert-base-NER",
    "FacebookAI/roberta-base",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "google/vit-base-patch16-224",
]


def _recorded(model, text=None):
    """The inputs by position, the output, and what a decoder generates from prompts padded on the left."""
    import torch

    config, random = model.config, numpy.random.default_rng(0)
    if config.model_type == "vit":
        size = numpy.broadcast_to(config.image_size, 2)
        inputs = [random.normal(size=(2, 3, *size)).astype("float32")]
    else:
        mask = (numpy.arange(9) < numpy.array([[9], [5]])).astype("int64")
        ids = random.integers(3, config.vocab_size, mask.shape) if text is None else text
        ids = numpy.where(mask, ids, config.pad_token_id or 0)
        inputs = [ids, mask, *([random.integers(2, size=mask.shape)] * (config.model_type == "bert"))]
    keys = (
        ["pixel_values"] if config.model_type == "vit" else ["input_ids", "attention_mask", "token_type_ids"]
    )
    with torch.no_grad():
        outputs = model.eval()(**dict(zip(keys, map(torch.tensor, inputs))))
    output = torch.stack(outputs[:2], -1) if "start_logits" in outputs else outputs[0]
    found = {"output": output.numpy(), **{f"input{i}": x for i, x in enumerate(inputs)}}
    if config.model_type in ("gpt2", "llama") and model.can_generate():
        ids, mask = (torch.tensor(x).flip(1) for x in inputs)
        options = dict(max_new_tokens=10, do_sample=False, eos_token_id=None, pad_token_id=0)
        found["generated"] = model.generate(ids, attention_mask=mask, **options).numpy()
    return found


def _as_bytes(arrays):
    numpy.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def main(published):
    import torch
    import transformers

    with zipfile.ZipFile(published or RECORDED, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "versions.json", json.dumps({x.__name__: x.__version__ for x in (torch, transformers)})
        )
        for name in PUBLISHED if published else ():
            kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
            model = kind.from_pretrained(name, dtype=torch.float32)
            text = None
            if model.can_generate():  # On random ids, SmolLM2 in PyTorch's float32 is itself off by 3e-3.
                text = [x[:9] for x in transformers.AutoTokenizer.from_pretrained(name)(_SENTENCES).input_ids]
            archive.writestr(f"{name}/recorded.npz", _as_bytes(_recorded(model, text)))
        for name, (architecture, settings) in () if published else TINY.items():
            torch.manual_seed(0)
            kind = getattr(transformers, architecture)
            model = kind(kind.config_class(**settings))
            for parameter in model.parameters():  # Biases and norms too, and large enough to matter.
                torch.nn.init.normal_(parameter, std=0.5)
            with tempfile.TemporaryDirectory() as folder:
                model.save_pretrained(folder, max_shard_size="3KB" if name == "llama3" else "1GB")
                for path in sorted(Path(folder).iterdir()):
                    archive.writestr(f"{name}/{path.name}", path.read_bytes())
            archive.writestr(f"{name}/recorded.npz", _as_bytes(_recorded(model)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", type=Path, help="the zip file to write")
    main(parser.parse_args().published)
