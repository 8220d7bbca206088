# The manual's blocks of C, each as a file "manual/PAGE/HEADING.inc" that a test can include.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set(page_folders "")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  string(TOLOWER ${name} name)
  list(APPEND page_folders manual/${name})
endforeach()

# Old blocks are removed, so that a test cannot go on running one that its page has lost.
add_custom_command(OUTPUT blocks.txt
  COMMAND ${CMAKE_COMMAND} -E rm -rf manual
  COMMAND ${CMAKE_COMMAND} -E make_directory ${page_folders}
  COMMAND awk -v folder=manual -f ${CMAKE_CURRENT_SOURCE_DIR}/cut_blocks.awk ${pages} > blocks.txt
  DEPENDS cut_blocks.awk ${pages} COMMENT "Cutting the blocks of C out of the manual" VERBATIM)
add_custom_target(manual_blocks DEPENDS blocks.txt)
add_dependencies(tracejit_generated manual_blocks)

# tracejit_use_manual(TARGET SOURCE): lets that source of the target include the blocks.
function(tracejit_use_manual target source)
  set(folder ${PROJECT_BINARY_DIR}/tests/manual)
  add_dependencies(${target} manual_blocks)
  target_include_directories(${target} PRIVATE ${folder})
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${folder}/blocks.txt)
endfunction()
