"""Answers a question with a small instruction-tuned Llama, and prints the answer as it comes."""

import argparse
import time

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from mxgluon.gluon.model_zoo import from_pretrained

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"  # the form that this model was trained on

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the capital of France?")
parser.add_argument("--weights", choices=["float32", "bfloat16", "int8", "int4"], default="int8")
parser.add_argument("--temperature", type=float, default=0)
parser.add_argument("--max-new-tokens", type=int, default=200)
options = parser.parse_args()

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from its version 1
net = from_pretrained(MODEL, weights=options.weights)

prompt = tokenizer.encode(CHAT.format(options.question)).ids
answer, shown, times = [], "", []
for token in net.stream(prompt, options.max_new_tokens, options.temperature, top_p=0.9):
    answer.append(token)
    times.append(time.perf_counter())
    text = tokenizer.decode(answer, skip_special_tokens=True).rstrip("\ufffd")  # A character may span tokens.
    print(text[len(shown) :], end="", flush=True)
    shown = text
if len(times) > 2:  # The first two steps compile.
    print(f"\n\nTokens a second: {(len(times) - 2) / (times[-1] - times[1]):.0f}")
