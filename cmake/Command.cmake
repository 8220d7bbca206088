# The command, with the zoo.
file(GLOB zoo_sources CONFIGURE_DEPENDS models/*.c)
add_library(tracejit_zoo STATIC ${zoo_sources})
target_include_directories(tracejit_zoo PUBLIC include ${PROJECT_SOURCE_DIR})

# The command reads JSON and replaces files with the library's code, whose names the library keeps to itself.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
list(FILTER support_sources EXCLUDE REGEX "/version\\.c$")
add_library(tracejit_plumbing STATIC ${support_sources})
target_include_directories(tracejit_plumbing PRIVATE include ${PROJECT_SOURCE_DIR})
target_include_directories(tracejit_plumbing SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${JSMN_INCLUDE_DIR})

# The command links the archive, so that it starts without looking up the library's symbols.
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(tracejit_command ${command_sources})
target_link_libraries(tracejit_command PRIVATE tracejit_zoo tracejit_plumbing tracejit::static Threads::Threads m)
target_link_options(tracejit_command PRIVATE LINKER:--as-needed)
set_target_properties(tracejit_command PROPERTIES OUTPUT_NAME tracejit)
# The probe of the machine's peak has to be optimised in every kind of build.
set_source_files_properties(cli/output/peaks.c PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
