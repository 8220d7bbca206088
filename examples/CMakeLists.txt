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
add_example(many_threads.c Threads::Threads)

