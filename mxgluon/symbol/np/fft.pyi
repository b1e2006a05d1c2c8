# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
fft: _Any; fft2: _Any; fftfreq: _Any; fftn: _Any; fftshift: _Any; hfft: _Any; ifft: _Any; ifft2: _Any; ifftn: _Any; ifftshift: _Any; ihfft: _Any; irfft: _Any; irfft2: _Any; irfftn: _Any; rfft: _Any;
rfft2: _Any; rfftfreq: _Any; rfftn: _Any;
