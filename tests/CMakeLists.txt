# Each test_*.c is a cmocka program. Every other C file here is a helper that any of them can use.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB_RECURSE helper_sources CONFIGURE_DEPENDS *.c)
list(FILTER helper_sources EXCLUDE REGEX "/tests/fuzz/[^/]*$")
list(FILTER helper_sources EXCLUDE REGEX "/cuda/stand_in/|/aot/runner/")
set(test_sources ${helper_sources})
list(FILTER test_sources INCLUDE REGEX "/test_[^/]*\\.c$")
list(REMOVE_ITEM helper_sources ${test_sources})

# One shared library with every internal symbol visible, so that a change relinks nothing else.
add_library(tracejit_testing SHARED ${helper_sources})
target_include_directories(tracejit_testing PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(tracejit_testing PUBLIC TEST_SOURCE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(tracejit_testing PUBLIC tracejit_objects PkgConfig::CMOCKA)
set_source_files_properties(cli/command.c PROPERTIES COMPILE_DEFINITIONS TEST_BUILD_FOLDER="${PROJECT_BINARY_DIR}")
add_subdirectory(manual)
add_subdirectory(cuda/stand_in)
add_dependencies(tracejit_testing stand_in)
set_source_files_properties(cuda/gpu.c PROPERTIES
  COMPILE_DEFINITIONS STAND_IN_BUILD_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/cuda/stand_in")
# The tests compile this again for each target. Here it gets the project's warnings.
add_library(runner_of_objects OBJECT aot/runner/runner.c)
target_include_directories(runner_of_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
get_directory_property(examples DIRECTORY ${PROJECT_SOURCE_DIR}/examples BUILDSYSTEM_TARGETS)

# GCC 12's sanitizer guesses the size of a loaded library's thread-local block, such as LLVM's, and now and then
# guesses so wrongly that the leak check crashes. Recording each allocation's whole stack takes much of a compile's
# time; to see those stacks, run the test program by hand.
set(environment TRACEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel-cache
    ASAN_OPTIONS=intercept_tls_get_addr=0:malloc_context_size=6)

foreach(source IN LISTS test_sources)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  string(REGEX REPLACE "/test_(.*)\\.c$" "_\\1" name ${name})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tracejit_testing)
  if(name MATCHES "^(cli|cuda|manual|models)_")
    add_dependencies(${name} tracejit_command tracejit_shared ${examples})
  endif()
  if(name MATCHES "^(cli|cuda|manual|models|threads)_")
    target_link_libraries(${name} PRIVATE tracejit_zoo)
  endif()
  if(name MATCHES "^manual_")
    tracejit_use_manual(${name} ${source})
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")
endforeach()
