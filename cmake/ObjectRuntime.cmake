# What an ahead-of-time object starts from: the freestanding files of runtime/program and the routines of
# runtime/kernels, as LLVM bitcode for each architecture.
# LLVM reads the bitcode of its own and of earlier versions, so the oldest Clang is the best.
find_program(TRACEJIT_CLANG NAMES clang-19 clang-20 clang-21 clang-22 clang-23 clang REQUIRED)
execute_process(COMMAND ${TRACEJIT_CLANG} -dumpversion OUTPUT_VARIABLE clang_version COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "^[0-9]+" clang_version ${clang_version})
set_source_files_properties(jit/cpu/llvm/api.c PROPERTIES COMPILE_DEFINITIONS BITCODE_VERSION=${clang_version})

set(object_sources stepper.c plan.c tasks.c object_checks.c object.c)
list(TRANSFORM object_sources PREPEND runtime/program/)
file(GLOB routine_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} runtime/kernels/*.c)
list(APPEND object_sources ${routine_sources})
list(TRANSFORM object_sources PREPEND --include= OUTPUT_VARIABLE object_includes)
set(bitcode_files "")
foreach(architecture x86_64 aarch64)
  set(bitcode ${PROJECT_BINARY_DIR}/embedded/${architecture}.bc)
  set(target_options --target=${architecture}-unknown-linux-gnu)
  if(architecture STREQUAL aarch64)
    list(APPEND target_options -mno-outline-atomics) # they would call the compiler's support library
  endif()
  add_custom_command(OUTPUT ${bitcode} DEPFILE ${bitcode}.d
    COMMAND ${TRACEJIT_CLANG} ${target_options} -std=c11 -O2 -fPIC -ffreestanding -nostdlibinc -fno-stack-protector
      -ffp-contract=off -fno-ident -emit-llvm -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include ${object_includes}
      -MD -MF ${bitcode}.d -c jit/aot/entry.c -o ${bitcode}
    DEPENDS ${PROJECT_SOURCE_DIR}/jit/aot/entry.c
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
  list(APPEND bitcode_files ${bitcode})
endforeach()
tracejit_embed(tracejit_objects object_runtime.h ${bitcode_files})
