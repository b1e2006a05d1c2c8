import json

import numpy
import pytest
from safetensors.numpy import load_file, save_file

from mxgluon import autograd, gluon, np
from mxgluon.contrib.quantization import quantize_weights
from mxgluon.gluon.model_zoo import from_pretrained
from mxgluon.gluon.model_zoo.transformers import UnsupportedModelError
from tests.support.record_transformers import TINY


def inputs_of(folder):
    recorded = numpy.load(folder / "recorded.npz")
    return [np.array(recorded[key], recorded[key].dtype) for key in recorded if key.startswith("input")]


def assert_as_recorded(net, folder):
    expected = numpy.load(folder / "recorded.npz")["output"]
    numpy.testing.assert_allclose(net(*inputs_of(folder)).asnumpy(), expected, rtol=0, atol=2e-4)


def edited(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings), encoding="utf-8-sig")
    return folder


def with_tensors(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("name", TINY)
def test_each_architecture_gives_what_transformers_does(checkpoint, name):
    assert_as_recorded(from_pretrained(folder := checkpoint(name)), folder)


@pytest.mark.parametrize("name", ["llama", "RobertaForMaskedLM", "vit"])
def test_a_model_also_runs_eagerly(checkpoint, name):
    net = from_pretrained(folder := checkpoint(name))
    net.hybridize(False)
    assert_as_recorded(net, folder)


def test_older_settings_and_names_load(checkpoint):
    folder = checkpoint("llama-linear")
    edited(folder, rope_parameters=None, rope_theta=10000, rope_scaling={"type": "linear", "factor": 3})
    assert_as_recorded(from_pretrained(str(folder)), folder)

    def renamed(tensors):
        return {
            key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
            for key, x in tensors.items()
        }

    assert_as_recorded(from_pretrained(folder := with_tensors(checkpoint("BertModel"), renamed)), folder)
    mask = {"h.0.attn.bias": numpy.ones((1, 1, 4, 4), "float32")}
    folder = with_tensors(
        checkpoint("gpt2"), lambda x: {key.removeprefix("transformer."): x[key] for key in x} | mask
    )
    assert_as_recorded(from_pretrained(folder), folder)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gpt2", {"n_head": 4, "num_attention_heads": 2}),
        ("DistilBertModel", {"n_heads": 4, "num_attention_heads": 2}),
        ("DistilBertModel", {"layer_norm_eps": 0.1, "hidden_act": "relu"}),
        ("llama", {"sliding_window": 24}),
        (
            "llama3",
            {
                "rope_parameters": TINY["llama3"][1]["rope_parameters"]
                | {"original_max_position_embeddings": 6},
                "original_max_position_embeddings": 24,
            },
        ),
    ],
)
def test_of_two_settings_the_one_that_transformers_reads_counts(checkpoint, name, settings):
    assert_as_recorded(from_pretrained(folder := edited(checkpoint(name), **settings)), folder)


@pytest.mark.parametrize(("name", "head"), [("Bert", "cls.predictions"), ("Roberta", "lm_head")])
def test_of_a_language_heads_two_biases_the_decoders_counts(checkpoint, name, head):
    def untied(tensors):
        bias = tensors[f"{head}.bias"]
        return tensors | {f"{head}.decoder.bias": bias, f"{head}.bias": 0 * bias}

    folder = with_tensors(checkpoint(f"{name}ForMaskedLM"), untied)
    assert_as_recorded(from_pretrained(folder), folder)


def test_weights_are_tied_unless_the_file_has_two(checkpoint):
    net = from_pretrained(checkpoint("gpt2"))
    assert net.output.weight is net.tokens.weight
    folder = edited(checkpoint("gpt2-untied"), tie_word_embeddings=True)
    assert_as_recorded(from_pretrained(folder), folder)


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        (
            "llama",
            {"model_type": "mistral", "architectures": ["MistralForCausalLM"]},
            "MistralForCausalLM.*mistral",
        ),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}, "rope_scaling.*yarn"),
        ("llama", {"hidden_act": "xielu"}, "hidden_act='xielu'"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ("llama", {"num_hidden_layers": 1}, "layers.1"),
        ("llama3", {"attention_bias": False}, "k_proj.bias"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("BertModel", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("BertModel", {"is_decoder": True}, "is_decoder"),
        ("BertModel", {"is_causal": True}, "is_causal"),
        ("gpt2", {"is_causal": False}, "is_causal"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"sliding_window": 3}, "sliding_window"),
        ("vit", {"head_dim": 3}, "head_dim"),
    ],
)
def test_what_is_not_implemented_is_named(checkpoint, name, settings, named):
    with pytest.raises(UnsupportedModelError, match=named):
        from_pretrained(edited(checkpoint(name), **settings))


def test_a_damaged_checkpoint_is_named(checkpoint, tmp_path):
    for settings, named in ({"num_hidden_layers": 3}, "lacks layers.2"), ({"vocab_size": 40}, "embed_tokens"):
        with pytest.raises(ValueError, match=named):
            from_pretrained(edited(checkpoint("llama"), **settings))
    with pytest.raises(ValueError, match="hidden_size"):
        from_pretrained(edited(checkpoint("llama"), hidden_size="8"))
    with pytest.raises(FileNotFoundError, match="neither"):
        from_pretrained(tmp_path / "absent")
    (checkpoint("llama") / "model.safetensors").rename(tmp_path / "llama" / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="pickles"):
        from_pretrained(tmp_path / "llama")


def test_no_code_of_a_checkpoint_runs(checkpoint):
    folder = edited(checkpoint("llama"), auto_map={"AutoModelForCausalLM": "modeling.Own"})
    (folder / "modeling.py").write_text("raise SystemExit")
    assert_as_recorded(from_pretrained(folder), folder)


@pytest.mark.parametrize("name", ["BertForMaskedLM", "DistilBertForSequenceClassification", "vit"])
def test_a_new_head_trains(checkpoint, name):
    net, inputs = from_pretrained(folder := checkpoint(name), num_labels=4), inputs_of(folder)
    assert from_pretrained(folder, head=None)(*inputs).shape[::2] == (2, 8)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.03})
    for _ in range(20):
        with autograd.record(train_mode=False):
            loss = gluon.loss.SoftmaxCELoss()(net(*inputs), np.array([3, 3]))
        loss.backward()
        trainer.step(2)
    assert loss.max() < 0.1


@pytest.mark.parametrize(
    ("name", "weights"), [("llama", "bfloat16"), ("gpt2", "int8"), ("BertForMaskedLM", "int4")]
)
def test_narrow_weights_are_those_of_quantize_weights(checkpoint, name, weights):
    folder = checkpoint(name)
    net, twin = from_pretrained(folder, weights), quantize_weights(from_pretrained(folder), weights)
    assert weights in repr(net.layers[0].attention.output.weight)
    numpy.testing.assert_array_equal(*(x(*inputs_of(folder)).asnumpy() for x in (net, twin)))


def test_an_id_or_a_length_past_the_tables_is_an_error(checkpoint):
    net = from_pretrained(checkpoint("BertModel"))
    for ids in np.full((1, 3), 31, "int32"), np.ones((1, 25), "int32"):
        with pytest.raises(IndexError):
            net(ids).asnumpy()
