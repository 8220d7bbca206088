cmake_minimum_required(VERSION 3.25)
project(tracejit VERSION 0.1.0 LANGUAGES C DESCRIPTION "Trace, check, save, compile and train tensor programs")

option(TRACEJIT_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(TRACEJIT_WERROR "Treat warnings as errors" OFF)
set(TRACEJIT_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

include(cmake/Options.cmake)
include(cmake/Library.cmake)
include(cmake/Products.cmake)

if(TRACEJIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
