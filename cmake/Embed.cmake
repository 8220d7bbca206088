# tracejit_embed(TARGET HEADER FILE...): makes HEADER, with each file's bytes as an array named after the file. The
# build runs this file as a script to do that.
if(CMAKE_SCRIPT_MODE_FILE)
  set(content "")
  foreach(path IN LISTS FILES)
    get_filename_component(name ${path} NAME)
    string(MAKE_C_IDENTIFIER ${name} name)
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
    string(APPEND content "static const unsigned char ${name}[] = {${bytes}};\n")
  endforeach()
  file(WRITE ${OUTPUT} "${content}")
  return()
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/embedded)

function(tracejit_embed target header)
  set(output ${PROJECT_BINARY_DIR}/embedded/${header})
  add_custom_command(OUTPUT ${output} DEPENDS ${ARGN}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DFILES=${ARGN}" -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM)
  target_sources(${target} PRIVATE ${output})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()
