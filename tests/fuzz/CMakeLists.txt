# Needs Clang, and a library that is instrumented too: the preset "fuzz" sees to both.
add_executable(fuzz fuzz.c ../serialize/sealing.c)
target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz PRIVATE tracejit_objects)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
