"""llama.cpp through its C interface, on GGUF files written here and narrowed by its own quantizer."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as lib
import ml_dtypes  # noqa: F401  It lets safetensors give bfloat16 to NumPy.
import numpy
from safetensors.numpy import load_file

_FILE_TYPES = {"bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
_SILENCE = lib.llama_log_callback(lambda *_: None)


def _write_float32(checkpoint: Path, path: Path) -> None:
    config, writer = json.loads((checkpoint / "config.json").read_bytes()), gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and not halves.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _file(checkpoint: Path, weights: str, folder: Path) -> Path:
    path = folder / f"{checkpoint.name}-{weights}.gguf"
    if not path.exists():
        partial = path.with_suffix(".partial")
        if weights == "float32":
            _write_float32(checkpoint, partial)
        else:
            options = lib.llama_model_quantize_default_params()
            options.ftype = getattr(lib, f"LLAMA_FTYPE_MOSTLY_{_FILE_TYPES[weights]}")
            source = _file(checkpoint, "float32", folder)
            if lib.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(options)):
                raise RuntimeError(f"llama.cpp could not quantize {source}")
        partial.rename(path)
    return path


class Engine:
    """With llama.cpp's defaults: a float16 cache, and flash attention where it chooses."""

    def __init__(self, checkpoint: Path, weights: str, folder: Path, threads: int) -> None:
        lib.llama_log_set(_SILENCE, None)
        lib.llama_backend_init()
        path, self._threads = _file(checkpoint, weights, folder), threads
        self._model = lib.llama_model_load_from_file(bytes(path), lib.llama_model_default_params())
        self._vocabulary = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(self._model))
        self._contexts: dict[tuple[int, int], Any] = {}

    def _start(self, rows: int, length: int) -> None:
        if (rows, length) not in self._contexts:
            options = lib.llama_context_default_params()
            options.n_seq_max, options.n_threads, options.n_threads_batch = rows, self._threads, self._threads
            options.n_ctx = options.n_batch = rows * -(-length // 256) * 256
            context = lib.llama_init_from_model(self._model, options)
            self._contexts[rows, length] = context, lib.llama_batch_init(options.n_batch, 0, 1)
        self._context, self._batch = self._contexts[rows, length]
        lib.llama_memory_clear(lib.llama_get_memory(self._context), False)

    def _decode(self, ids: Any, start: int, every: bool = False) -> Any:
        batch, (rows, length) = self._batch, ids.shape
        batch.n_tokens = ids.size
        for i, token in enumerate(ids.ravel().tolist()):
            row, column = divmod(i, length)
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.seq_id[i][0] = (
                token,
                start + column,
                1,
                row,
            )
            batch.logits[i] = every or column == length - 1
        if lib.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp could not decode")
        shape = ids.size if every else rows, self._vocabulary
        return numpy.ctypeslib.as_array(lib.llama_get_logits(self._context), shape)

    def stream(self, prompts: Any, count: int) -> Iterator[Any]:
        self._start(len(prompts), prompts.shape[1] + count)
        ids, start = prompts, 0
        for _ in range(count):
            ids, start = self._decode(ids, start).argmax(axis=1)[:, None], start + ids.shape[1]
            yield ids[:, 0]

    def logits(self, ids: Any) -> Any:
        self._start(1, len(ids))
        return self._decode(ids[None], 0, every=True)
