# The stand-in for the CUDA driver. It switches stacks, which sanitizers cannot follow, and it is the inner loop
# of the CUDA tests, so it is optimised in every kind of build.
add_library(stand_in SHARED compiler.c driver.c instructions.c memory.c streams.c threads.c)
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 INTERPROCEDURAL_OPTIMIZATION ON)
target_include_directories(stand_in PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# Kernels are built with these two headers, which it looks for beside itself, so that it can be moved.
foreach(header builtins.hpp instructions.h)
  configure_file(${header} ${header} COPYONLY)
endforeach()
target_compile_options(stand_in PRIVATE -O2 -fno-sanitize=all)
# Its own names come before those of the test that loads it.
target_link_options(stand_in PRIVATE -fno-sanitize=all LINKER:-Bsymbolic)
target_link_libraries(stand_in PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
