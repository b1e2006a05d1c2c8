import zipfile

import pytest

import mxgluon as mx
from mxgluon.contrib import text
from mxgluon.gluon.contrib.data.text import WikiText2


def test_a_vocabulary_orders_tokens_by_count_and_then_by_name():
    counts = text.utils.count_tokens_from_str("c B b\n a c  d c <pad> a", to_lower=True)
    vocab = text.vocab.Vocabulary(counts, reserved_tokens=["<pad>"], min_freq=2)
    assert vocab.idx_to_token == ["<unk>", "<pad>", "c", "a", "b"]
    assert vocab.to_indices(["b", "d"]) == [4, 0] and vocab.to_tokens(2) == "c"
    assert text.vocab.Vocabulary(counts, most_freq_count=1).idx_to_token == ["<unk>", "c"]
    with pytest.raises(ValueError, match="5 tokens"):
        vocab.to_tokens([-1])
    with pytest.raises(ValueError, match="differ"):
        text.vocab.Vocabulary(reserved_tokens=["<unk>"])


@pytest.mark.parametrize(
    "content", [" b a \n \n b c b\n", "\ufeffb a\r\n\r\nb\tc b"], ids=["clean", "edited"]
)
def test_wikitext_pairs_each_token_with_the_next(tmp_path, content):
    with zipfile.ZipFile(tmp_path / "wikitext-2-v1.zip", "w") as archive:
        archive.writestr("wikitext-2/wiki.train.tokens", content)
    train = WikiText2(tmp_path, seq_len=3)
    assert train.vocabulary.idx_to_token == ["<unk>", "<eos>", "b", "a", "c"]
    assert [x.asnumpy().tolist() for x in train[:]] == [[[2, 3, 1], [2, 4, 2]], [[3, 1, 2], [4, 2, 1]]]
    (tmp_path / "wiki.valid.tokens").write_text("c new\n")
    valid = WikiText2(tmp_path, "validation", train.vocabulary, seq_len=2)
    assert [x.asnumpy().tolist() for x in valid[0]] == [[4, 0], [0, 1]]
    with pytest.raises(mx.MXNetError, match=r"expected wiki\.test\.tokens"):
        WikiText2(tmp_path, "test")


@pytest.mark.parametrize("name", ["wiki.train.tokens", "wikitext-2-v1.zip"])
def test_wikitext_names_a_file_that_is_empty(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(mx.MXNetError, match=f"{name}.*(empty|damaged)"):
        WikiText2(tmp_path)
