# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon.gluon.model_zoo import ( model_store as model_store, transformers as transformers, vision as vision, )
from mxgluon.gluon.model_zoo.transformers._checkpoint import ( from_pretrained as from_pretrained, )
