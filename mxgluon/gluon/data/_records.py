"""The dataset of a RecordIO file."""

from __future__ import annotations

import os
from typing import Any

from ..._core.formats.atomic import Path
from ...recordio import MXIndexedRecordIO
from .dataset import Dataset


class RecordFileDataset(Dataset):
    """The records of a .rec file, as bytes, in the order of the .idx file beside it."""

    def __init__(self, filename: Path) -> None:
        self.filename = os.path.expanduser(filename)
        self.idx_file = os.path.splitext(self.filename)[0] + ".idx"
        self._record = MXIndexedRecordIO(self.idx_file, self.filename, "r")

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)
