"""Data sets for language models. A sample is `seq_len` token numbers, and the number that follows each."""

from __future__ import annotations

import collections
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy

from ...._core.formats.files.atomic import Path
from ...._core.formats.files.foreign import FormatError, foreign_cause_at
from ...._core.formats.files.lines import numbered_lines
from ....image._arrays import loaded
from ..._download import _get_repo_file_url, cache_folder, chunks_of, download, save_checked
from ...data import Dataset
from ._vocabulary import Vocabulary

__all__ = ["WikiText2", "WikiText103"]

_END = "<eos>"
_FILES = {"train": "wiki.train.tokens", "validation": "wiki.valid.tokens", "test": "wiki.test.tokens"}


def _sentences(path: str) -> Iterator[list[str]]:
    return (line.split() for _, line in numbered_lines(path))


class _WikiText(Dataset):
    _namespace: ClassVar[str]
    _archive_sha1: ClassVar[str]

    def __init__(
        self,
        root: Path | None = None,
        segment: str = "train",
        vocab: Vocabulary | None = None,
        seq_len: int = 35,
    ) -> None:
        """The "train", "validation" or "test" part, from its file in `root`, which is downloaded if missing.

        Each line ends with the token "<eos>". `frequencies` counts the others, and `vocabulary` is `vocab`,
        or else made from those counts.
        """
        if segment not in _FILES:
            raise ValueError(f"expected one of the segments {', '.join(_FILES)}, but got {segment!r}")
        if seq_len < 1:
            raise ValueError(f"expected a positive `seq_len`, but got {seq_len}")
        path = os.path.join(cache_folder(root, "datasets", self._namespace), _FILES[segment])
        if not os.path.exists(path):
            self._fetch(path)
        if cause := foreign_cause_at(path):
            raise FormatError(f"expected UTF-8 text in {path}, but {cause}")
        self.frequencies = collections.Counter(token for words in _sentences(path) for token in words)
        if not self.frequencies:
            raise FormatError(f"expected text in {path}, but it has none; delete it to download it again")
        self.vocabulary = Vocabulary(self.frequencies, reserved_tokens=[_END]) if vocab is None else vocab
        numbers = numpy.fromiter(
            (i for words in _sentences(path) for i in self.vocabulary.to_indices([*words, _END])), "int32"
        )
        size = (len(numbers) - 1) // seq_len * seq_len
        self._data, self._label = (loaded(numbers[i : i + size].reshape(-1, seq_len)) for i in (0, 1))

    def _fetch(self, path: str) -> None:
        root, name = os.path.split(path)
        packed = os.path.join(root, f"{self._namespace}-v1.zip")
        if not os.path.exists(packed):
            url = _get_repo_file_url(f"gluon/dataset/{self._namespace}", os.path.basename(packed))
            download(url, packed, sha1_hash=self._archive_sha1)
        try:
            with zipfile.ZipFile(packed) as archive:
                members = [x for x in archive.namelist() if x.rpartition("/")[2] == name]
                if not members:
                    raise FormatError(f"expected {name} in {packed}")
                with archive.open(members[0]) as source:
                    save_checked(chunks_of(source), path, None)
        except (zipfile.BadZipFile, EOFError, zlib.error) as error:
            raise FormatError(f"{packed} is damaged ({error}); delete it to download it again") from None

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx], self._label[idx]

    def __len__(self) -> int:
        return len(self._label)


class WikiText2(_WikiText):
    """Two million words of Wikipedia, gathered by Salesforce Research. Its licence is CC BY-SA."""

    _namespace, _archive_sha1 = "wikitext-2", "3c914d17d80b1459be871a5039ac23e752a53cbe"


class WikiText103(_WikiText):
    """103 million words of Wikipedia, gathered by Salesforce Research. Its licence is CC BY-SA."""

    _namespace, _archive_sha1 = "wikitext-103", "0aec09a7537b58d4bb65362fee27650eeaba625a"
