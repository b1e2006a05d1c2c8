"""Numbers for the tokens of a text."""

from ...gluon.contrib.data._vocabulary import Vocabulary

__all__ = ["Vocabulary"]
