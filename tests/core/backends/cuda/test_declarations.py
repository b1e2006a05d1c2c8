"""csrc/cuda/api.h against NVIDIA's own headers, wherever those are installed."""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[4] / "csrc"
API = (CSRC / "cuda" / "api.h").read_text()
# For each header: how its functions and constants begin, and its structures with their members.
PARTS = {
    "cuda.h": (
        r"cu[A-Z]",
        "CU_|CUDA_ERROR",
        {
            "CUlaunchAttribute": "id value",
            "CUlaunchConfig": "gridDimY blockDimX sharedMemBytes hStream attrs numAttrs",
        },
    ),
    "cublasLt.h": (
        "cublas",
        "CUBLAS|CUDA_R_",
        {"cublasLtMatmulHeuristicResult_t": "algo workspaceSize state"},
    ),
    "cudnn.h": ("cudnn", "CUDNN|M..OR_VERSION|PATCH_LEVEL", {}),
}
COMPARISON = """
#include <type_traits>
// How an argument is passed: its size, whether it is a float, and the size of what a pointer to a number,
// or to a pointer, points at. Anything may stand behind `void*`.
template <class Ours, class Theirs>
constexpr bool alike() {
  using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<Target>) {
    return std::is_pointer_v<Theirs> && alike<Target, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}
template <class... Ours, class Status, class... Theirs>
constexpr bool matches(mxgluon::cuda::Entry<Ours...>*, Status (*)(Theirs...)) {
  return sizeof(Status) == sizeof(int) && (alike<Ours, Theirs>() && ...);
}
"""


def include_folders():
    wheels = importlib.util.find_spec("nvidia")
    roots = [Path(folder) for folder in (wheels.submodule_search_locations if wheels else ())]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
    return [toolkit, *(folder for root in roots for folder in root.glob("*/include"))]


def test_every_declaration_belongs_to_one_header():
    for name in re.findall(r"constexpr int (\w+)", API):
        assert sum(bool(re.match(constants, name)) for _, constants, _ in PARTS.values()) == 1, name
    for name in re.findall(r'\{library, "(\w+)"\}', API):
        assert sum(bool(re.match(functions, name)) for functions, _, _ in PARTS.values()) == 1, name


@pytest.mark.parametrize("header", PARTS)
def test_constants_structures_and_signatures_are_nvidias(header):
    folders = include_folders()
    for needed in (header, "cuda.h", "crt/host_defines.h"):
        if not any((folder / needed).exists() for folder in folders):
            pytest.skip(f"needs {needed}, from the CUDA toolkit or NVIDIA's wheels")
    functions, constants, structures = PARTS[header]
    # Ours come first and are copied aside, since some of NVIDIA's names are macros.
    ours, checks = ['#include "cuda/api.h"', "using mxgluon::cuda::Entry;"], []
    for name in re.findall(rf"constexpr int ((?:{constants})\w*)", API):
        ours.append(f"constexpr int our_{name} = mxgluon::cuda::{name};")
        checks.append(f"our_{name} == int({name})")
    for entry, symbol in re.findall(rf'(Entry<.*>) \w+\{{library, "({functions}\w+)"\}}', API):
        ours.append(f"namespace mxgluon::cuda {{ using our_{symbol} = {entry}; }}")
        checks.append(f"matches((mxgluon::cuda::our_{symbol}*)nullptr, &{symbol})")
    for name, members in structures.items():
        checks.append(f"sizeof(mxgluon::cuda::{name}) == sizeof(::{name})")
        checks += [
            f"offsetof(mxgluon::cuda::{name}, {x}) == offsetof(::{name}, {x})" for x in members.split()
        ]
    assert len(checks) > 30
    text = "\n".join([*ours, COMPARISON, f"#include <{header}>", *(f"static_assert({x});" for x in checks)])
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-w", "-fsyntax-only", "-xc++", "-"]
    command += [f"-I{folder}" for folder in (CSRC, *folders)]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr[:4000]
