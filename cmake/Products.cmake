# The shared and the static library, both made of the same objects.
include(GNUInstallDirs)
get_target_property(library_dependencies tracejit_objects INTERFACE_LINK_LIBRARIES)

# The same by bare name, for programs that link the installed archive.
set(library_dependency_names)
foreach(dependency IN LISTS library_dependencies)
  if(dependency MATCHES "^PkgConfig::(.*)")
    set(dependency ${${CMAKE_MATCH_1}_LIBRARIES})
  elseif(dependency STREQUAL Threads::Threads)
    set(dependency pthread)
  elseif(dependency MATCHES "::")
    message(FATAL_ERROR "Find ${dependency} with pkg_check_modules, so that the installed packages can name it")
  endif()
  list(APPEND library_dependency_names ${dependency})
endforeach()

set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
add_library(tracejit_shared SHARED $<TARGET_OBJECTS:tracejit_objects>)
target_link_options(tracejit_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(tracejit_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# Internal names have no prefix, and must not meet a program's own. So the archive holds one object, linked
# from all the others, in which only the public names are still global.
set(merged_object ${PROJECT_BINARY_DIR}/tracejit.o)
add_custom_command(OUTPUT ${merged_object}
  COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:tracejit_objects> -o ${merged_object}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=tj_* ${merged_object}
  DEPENDS tracejit_objects $<TARGET_OBJECTS:tracejit_objects>
  COMMENT "Merging the library's objects" COMMAND_EXPAND_LISTS VERBATIM)
add_library(tracejit_static STATIC ${merged_object})

foreach(kind shared static)
  set_target_properties(tracejit_${kind} PROPERTIES OUTPUT_NAME tracejit EXPORT_NAME ${kind} LINKER_LANGUAGE C)
  target_include_directories(tracejit_${kind} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(tracejit_${kind} PRIVATE
    "$<BUILD_INTERFACE:${library_dependencies}>" "$<INSTALL_INTERFACE:${library_dependency_names}>")
  add_library(tracejit::${kind} ALIAS tracejit_${kind})
endforeach()
add_library(tracejit::tracejit ALIAS tracejit_shared)
