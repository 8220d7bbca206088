# The library's objects, and what they need.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
# Only LLVM's headers are needed to build: the library itself is opened on first use.
file(GLOB llvm_headers /usr/lib/llvm-19/include /usr/lib/llvm-[2-9][0-9]/include)
find_path(LLVM_C_INCLUDE_DIR llvm-c/LLJIT.h HINTS ${llvm_headers} REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  support/*.c ir/*.c runtime/*.c serialize/*.c jit/*.c tracer/*.c script/*.c api/*.c check/*.c)

list(FILTER library_sources EXCLUDE REGEX "/jit/aot/entry\\.c$") # only for bitcode

add_library(tracejit_objects OBJECT ${library_sources})
target_include_directories(tracejit_objects PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(tracejit_objects SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${DLPACK_INCLUDE_DIR} ${LLVM_C_INCLUDE_DIR})
target_link_libraries(tracejit_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

include(${CMAKE_CURRENT_LIST_DIR}/Protobuf.cmake)
file(GLOB_RECURSE protos CONFIGURE_DEPENDS serialize/*.proto)
tracejit_add_protos(tracejit_objects ${protos})

include(${CMAKE_CURRENT_LIST_DIR}/Embed.cmake)
file(GLOB page_files CONFIGURE_DEPENDS check/view/page/*)
tracejit_embed(tracejit_objects view_page.h ${page_files})

# Checks run whole networks through the interpreter, and routines stand beside generated kernels, so the loops of both
# are vectorised in every kind of build.
file(GLOB numeric_sources runtime/interpreter/*.c runtime/kernels/*.c)
set_source_files_properties(${numeric_sources} PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")

# What only builds graphs, or writes them out, takes little of any program's time, so it is compiled for size.
file(GLOB_RECURSE cold_sources ir/library/*.c script/aten/*.c script/exported/*.c serialize/torch/program*.c
  script/syntax/*.c serialize/onnx/export/*.c
  serialize/onnx/import/operators/*.c serialize/tjir/*.c tracer/module/*.c tracer/nn/*.c tracer/ops/*.c
  tracer/record/*.c tracer/train/*.c api/graph/*.c check/inspect/*.c check/view/*.c jit/aot/*.c jit/cuda/*.c)
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# The readers of files. jsmn is a header, compiled in.
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET libpng)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libjpeg)
find_path(JSMN_INCLUDE_DIR jsmn.h REQUIRED)
target_include_directories(tracejit_objects SYSTEM PRIVATE ${JSMN_INCLUDE_DIR})
target_link_libraries(tracejit_objects PUBLIC PkgConfig::ZLIB PkgConfig::PNG PkgConfig::JPEG)

# The disk cache keys kernels and programs by a digest of the source that makes them.
file(GLOB emitter_sources CONFIGURE_DEPENDS
  jit/cpu/llvm/* jit/kernel/* jit/cpu/library.* jit/cpu/machine.* runtime/program/tasks.h ir/ops.def ir/dim*)
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS support/* ir/* jit/* runtime/* include/tracejit/base.h)
set(digests ${PROJECT_BINARY_DIR}/embedded/source_digests.h)
add_custom_command(OUTPUT ${digests} DEPENDS ${compiler_sources}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${digests} "-DNAMES=EMITTER;COMPILER" "-DEMITTER=${emitter_sources}"
    "-DCOMPILER=${compiler_sources}" -P ${CMAKE_CURRENT_LIST_DIR}/Digest.cmake VERBATIM)
target_sources(tracejit_objects PRIVATE ${digests})

# The part of the script language that is written in script. The families of ops are one text.
file(GLOB script_packages CONFIGURE_DEPENDS script/library/*.script)
file(GLOB script_op_families CONFIGURE_DEPENDS script/library/ops/*.script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script_op_families})
execute_process(COMMAND ${CMAKE_COMMAND} -E cat ${script_op_families} OUTPUT_VARIABLE script_ops)
file(CONFIGURE OUTPUT ops.script CONTENT "@script_ops@" @ONLY)
tracejit_embed(tracejit_objects script_library.h ${script_packages} ${PROJECT_BINARY_DIR}/ops.script)

# The CUDA C that stands before generated kernels.
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS jit/cuda/device/*.cuh)
tracejit_embed(tracejit_objects cuda_sources.h ${device_sources})

# What every ahead-of-time object and header has in it.
include(${CMAKE_CURRENT_LIST_DIR}/ObjectRuntime.cmake)
tracejit_embed(tracejit_objects aot_call_text.h ${PROJECT_SOURCE_DIR}/include/tracejit/aot_call.h)

# For linters, which need the generated headers but no objects.
get_target_property(generated_headers tracejit_objects SOURCES)
list(FILTER generated_headers INCLUDE REGEX "\\.h$")
add_custom_target(tracejit_generated DEPENDS ${generated_headers})
