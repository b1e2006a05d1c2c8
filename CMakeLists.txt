cmake_minimum_required(VERSION 3.21)
project(mxgluon LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
option(MXGLUON_EXTENSION "Build the Python extension; if off, only the engine and its native check" ON)
option(MXGLUON_WERROR "Treat compiler warnings as errors" OFF)
option(MXGLUON_SANITIZE "Build with AddressSanitizer and UBSan, for `make sanitize`" OFF)

if(MXGLUON_SANITIZE)
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  # These checks keep a tile's sums out of registers, which makes products 17 times slower again.
  set(costly -fno-sanitize-address-use-after-scope -fno-sanitize=pointer-overflow,object-size,alignment,null,bounds)
  set_source_files_properties(csrc/cpu/simd/gemm.cc csrc/cpu/simd/narrow.cc csrc/cpu/simd/paired.cc
                              csrc/cpu/simd/finish.cc PROPERTIES COMPILE_OPTIONS "-O2;${costly}")
endif()

find_package(Threads REQUIRED)
add_library(settings INTERFACE)
target_include_directories(settings INTERFACE csrc)
target_link_libraries(settings INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(settings INTERFACE -Wall -Wextra -fno-math-errno $<$<BOOL:${MXGLUON_WERROR}>:-Werror>
                       $<$<CXX_COMPILER_ID:GNU>:-fopenmp-simd>)
# Clang reports a deprecated call inside libstdc++'s own `stable_sort`.
target_compile_options(settings INTERFACE $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)

# The runtime and the CPU's kernels, with no Python. As objects, since each kernel registers itself.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS csrc/runtime/*.cc csrc/cpu/*.cc csrc/library/*.cc)
list(FILTER engine_sources EXCLUDE REGEX "csrc/cpu/(simd|onednn)/[^/]*$")
add_library(engine OBJECT ${engine_sources})
target_link_libraries(engine PUBLIC settings)
include(cmake/openmp.cmake)

# Each file of csrc/cpu/simd is compiled once per instruction set, into the namespace MXGLUON_ISA.
file(GLOB simd_sources CONFIGURE_DEPENDS csrc/cpu/simd/*.cc)
function(add_instruction_set name)
  add_library(simd_${name} OBJECT ${simd_sources})
  target_link_libraries(simd_${name} PRIVATE settings)
  target_compile_definitions(simd_${name} PRIVATE MXGLUON_ISA=${name})
  target_compile_options(simd_${name} PRIVATE ${ARGN})
  target_sources(engine INTERFACE $<TARGET_OBJECTS:simd_${name}>)
endfunction()
add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()

if(NOT MXGLUON_EXTENSION)
  add_executable(check_kernels tests/kernels/check_kernels.cc)
  target_link_libraries(check_kernels PRIVATE engine)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)
file(GLOB extension_sources CONFIGURE_DEPENDS csrc/cuda/*.cc csrc/python/*.cc)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${extension_sources})
target_link_libraries(_native PRIVATE engine)

# Defines MXGLUON_WITH_ONEDNN and adds csrc/cpu/onednn when the build has oneDNN.
include(cmake/onednn.cmake)
include(cmake/licenses.cmake)

install(TARGETS _native LIBRARY DESTINATION mxgluon)
