# Finds oneDNN, as the environment variable MXGLUON_ONEDNN says:
#
#   unset   on x86-64 Linux, the wheel among the build requirements, bundled into the package; elsewhere none
#   off     none: the plain kernels serve everything
#   PATH    the installation under that prefix, which is linked where it stands

set(onednn_choice "$ENV{MXGLUON_ONEDNN}")
string(TOLOWER "${onednn_choice}" onednn_keyword)
set(onednn_advice "Set MXGLUON_ONEDNN to the prefix of a oneDNN 3 built on OpenMP, or to `off` to build on the "
                  "plain kernels.")

if(onednn_keyword STREQUAL "off")
  message(STATUS "oneDNN: off, as MXGLUON_ONEDNN says")
  return()
elseif(NOT OpenMP_CXX_FOUND AND onednn_choice STREQUAL "")
  message(STATUS "oneDNN: none, since it needs OpenMP")
  return()
elseif(NOT onednn_choice STREQUAL "")
  get_filename_component(onednn_prefix "${onednn_choice}" ABSOLUTE BASE_DIR "${PROJECT_SOURCE_DIR}")
elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # The wheel installs its files beside site-packages, wherever the build environment has put that.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "from importlib.metadata import files
header = next(f for f in files('onednn-devel-cpu-gomp') if f.parts[-2:] == ('include', 'dnnl.hpp'))
print(header.locate().resolve().parents[1])"
    OUTPUT_VARIABLE onednn_prefix OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET RESULT_VARIABLE onednn_failed)
  if(onednn_failed)
    message(FATAL_ERROR "The build requirement onednn-devel-cpu-gomp==2023.2.0 is not installed for "
                        "${Python_EXECUTABLE}. Install it, or do without it: " ${onednn_advice})
  endif()
  set(onednn_bundled ON)
else()
  message(STATUS "oneDNN: none is packaged for ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}")
  return()
endif()

find_path(onednn_include oneapi/dnnl/dnnl.hpp PATHS "${onednn_prefix}/include" NO_DEFAULT_PATH NO_CACHE)
find_library(onednn_library NAMES libdnnl.so.3 dnnl PATHS "${onednn_prefix}"
             PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}" NO_DEFAULT_PATH NO_CACHE)
if(NOT onednn_include OR NOT onednn_library)
  message(FATAL_ERROR "Expected include/oneapi/dnnl/dnnl.hpp and lib/libdnnl under ${onednn_prefix}. "
                      ${onednn_advice})
endif()

# Our kernels share oneDNN's threads, and take its calls to be synchronous.
file(STRINGS "${onednn_include}/oneapi/dnnl/dnnl_config.h" onednn_runtime REGEX "^#define DNNL_CPU_RUNTIME ")
file(STRINGS "${onednn_include}/oneapi/dnnl/dnnl_version.h" onednn_major REGEX "^#define DNNL_VERSION_MAJOR ")
if(NOT onednn_runtime MATCHES "_OMP$" OR NOT onednn_major MATCHES " 3$")
  message(FATAL_ERROR "The oneDNN under ${onednn_prefix} has `${onednn_major}` and `${onednn_runtime}`. "
                      ${onednn_advice})
endif()
message(STATUS "oneDNN: ${onednn_library}")

file(GLOB onednn_sources CONFIGURE_DEPENDS csrc/cpu/onednn/*.cc)
target_sources(engine PRIVATE ${onednn_sources})
target_compile_definitions(settings INTERFACE MXGLUON_WITH_ONEDNN)
target_include_directories(settings SYSTEM INTERFACE "${onednn_include}")
target_link_libraries(engine PUBLIC "${onednn_library}")

if(onednn_bundled)
  file(REAL_PATH "${onednn_library}" onednn_file)
  install(PROGRAMS "${onednn_file}" DESTINATION mxgluon/_libs RENAME libdnnl.so.3)
  install(FILES "${onednn_prefix}/share/doc/onednn/LICENSE"
                "${onednn_prefix}/share/doc/onednn/THIRD-PARTY-PROGRAMS" DESTINATION mxgluon/_libs/onednn)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/_libs")
else()
  get_filename_component(onednn_folder "${onednn_library}" DIRECTORY)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "${onednn_folder}")
endif()
