# tracejit_embed(TARGET HEADER FILE...): makes HEADER, with an Embedded (support/embedded.h) named after each file.
# The build runs this file as a script to do that.
if(CMAKE_SCRIPT_MODE_FILE)
  set(content "#include \"support/embedded.h\"\n")
  foreach(path IN LISTS FILES)
    get_filename_component(name ${path} NAME)
    string(MAKE_C_IDENTIFIER ${name} name)
    file(ARCHIVE_CREATE OUTPUT ${OUTPUT}.gz PATHS ${path} FORMAT raw COMPRESSION GZip COMPRESSION_LEVEL 9)
    file(READ ${OUTPUT}.gz bytes HEX)
    # Without its time stamp, equal files give equal libraries.
    string(SUBSTRING ${bytes} 16 -1 rest)
    set(bytes 1f8b080000000000${rest})
    file(SIZE ${path} size)
    string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
    string(APPEND content "static const unsigned char ${name}_gz[] = {${bytes}};\n"
      "static const Embedded ${name} = {${name}_gz, sizeof ${name}_gz, ${size}};\n")
  endforeach()
  file(WRITE ${OUTPUT} "${content}")
  return()
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/embedded)

function(tracejit_embed target header)
  set(output ${PROJECT_BINARY_DIR}/embedded/${header})
  add_custom_command(OUTPUT ${output} DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DFILES=${ARGN}" -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM)
  target_sources(${target} PRIVATE ${output})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()
