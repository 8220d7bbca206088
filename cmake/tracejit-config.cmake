# find_package(tracejit) gives tracejit::shared, tracejit::static, and tracejit::tracejit for the former.
include(${CMAKE_CURRENT_LIST_DIR}/tracejit-targets.cmake)
if(NOT TARGET tracejit::tracejit)
  add_library(tracejit::tracejit ALIAS tracejit::shared)
endif()
