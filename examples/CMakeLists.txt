# The examples: part of tracejit's own build, or a project of their own that finds or fetches the library.
cmake_minimum_required(VERSION 3.25)
project(tracejit_examples LANGUAGES C)

set(TRACEJIT_REPOSITORY "" CACHE STRING "A git URL to fetch tracejit from, instead of using an installed one")
if(TRACEJIT_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(tracejit GIT_REPOSITORY ${TRACEJIT_REPOSITORY} GIT_TAG HEAD)
  FetchContent_MakeAvailable(tracejit)
elseif(PROJECT_IS_TOP_LEVEL)
  find_package(tracejit 0.1 REQUIRED)
endif()
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

function(add_example source)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tracejit::tracejit m ${ARGN})
endfunction()

add_example(first_model.c)
add_example(classify.c)
add_example(custom_op.c)
add_example(custom_pass.c)
add_example(generate.c)
add_example(many_threads.c Threads::Threads)
add_example(swap_weights.c Threads::Threads)

# This one links a model that the command compiles, and not the library.
if(TARGET tracejit_command AND NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT digits.o digits.h digits.weights
    COMMAND ${CMAKE_COMMAND} -E env TRACEJIT_CACHE_DIR=kernel-cache ASAN_OPTIONS=intercept_tls_get_addr=0
      $<TARGET_FILE:tracejit_command> compile mnist --open batch -o digits.o
    DEPENDS tracejit_command VERBATIM)
  add_executable(ahead_of_time ahead_of_time.c digits.o digits.h)
  target_include_directories(ahead_of_time PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(ahead_of_time PRIVATE m)
  # Linters run without a build, and so without that header.
  set_target_properties(ahead_of_time PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

# These two are left out where there is no MPI, or no C++ compiler.
pkg_check_modules(MPI QUIET IMPORTED_TARGET mpi-c)
if(MPI_FOUND)
  add_example(train_mpi.c PkgConfig::MPI)
endif()
find_program(CMAKE_CXX_COMPILER NAMES $ENV{CXX} c++ g++ clang++)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_example(from_cpp.cpp)
  target_compile_features(from_cpp PRIVATE cxx_std_20)
endif()
