# OpenMP supplies the threads. Without it, as on a Mac by default, the build runs on one.

find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(WARNING "No OpenMP was found, so mxgluon will run on one thread. On a Mac, `brew install libomp` and set "
                  "OpenMP_ROOT to `brew --prefix libomp`.")
  return()
endif()

# Only the files that include runtime/openmp.h get the flag. With it, Clang's lambdas cannot capture structured bindings.
separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
set_source_files_properties(csrc/runtime/threads.cc csrc/runtime/machine.cc PROPERTIES
                            COMPILE_OPTIONS "${openmp_flags}" INCLUDE_DIRECTORIES "${OpenMP_CXX_INCLUDE_DIRS}")
target_link_libraries(engine PUBLIC ${OpenMP_CXX_LIBRARIES})
