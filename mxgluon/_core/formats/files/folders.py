"""The entries of a folder that people put there."""

from __future__ import annotations

import os
import re

from .atomic import Path

_COMPANION = re.compile(
    r"""
    \..*                                                    # hidden: .DS_Store, ._a.jpg, .ipynb_checkpoints
    | __MACOSX | Icon\r | Network\ Trash\ Folder | Temporary\ Items
    | (eh)?thumbs(_vista)?\.db(:encryptable)? | desktop\.ini | \$RECYCLE\.BIN | System\ Volume\ Information
    | .*[:\uf03a]Zone\.Identifier                           # Windows' mark on a download, as WSL shows it
    | lost\+found | __pycache__
    | @eaDir | @Recycle | @Recently-Snapshot | \#recycle | \#snapshot   # file servers' thumbnails and bins
    | .+~ | \#.+\# | ~\$.+ | .*\.(bak|orig|swp|tmp)         # editors' backups and locks
    | _SUCCESS                                              # Spark's and Hadoop's, beside their parts
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    """In order of name, without hidden entries and what operating systems and editors leave."""
    with os.scandir(folder) as entries:
        return sorted((x for x in entries if not _COMPANION.fullmatch(x.name)), key=lambda x: x.name)
