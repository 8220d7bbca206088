# What `cmake --install` lays down, and the .deb that `cpack` makes of it.
include(CMakePackageConfigHelpers)

install(TARGETS tracejit_shared tracejit_static EXPORT tracejit)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs/ TYPE DOC OPTIONAL)
install(DIRECTORY examples TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tracejit)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/tracejit-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT tracejit NAMESPACE tracejit:: FILE tracejit-targets.cmake DESTINATION ${package_folder})
install(FILES cmake/tracejit-config.cmake ${PROJECT_BINARY_DIR}/tracejit-config-version.cmake
  DESTINATION ${package_folder})

# The .pc file finds the headers from its own place, so an installed tree can be moved.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM library_dependency_names PREPEND -l OUTPUT_VARIABLE private_flags)
list(JOIN private_flags " " private_flags)
configure_file(cmake/tracejit.pc.in ${PROJECT_BINARY_DIR}/tracejit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tracejit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TRACEJIT_COMMAND)
  install(TARGETS tracejit_command)
endif()
# The command writes its own manual page and completion, so it has to run on the machine that builds it.
if(TRACEJIT_COMMAND AND NOT CMAKE_CROSSCOMPILING)
  foreach(format man bash)
    install(CODE "execute_process(COMMAND \"$<TARGET_FILE:tracejit_command>\" help --format ${format}
      OUTPUT_FILE \"${PROJECT_BINARY_DIR}/tracejit.${format}\" COMMAND_ERROR_IS_FATAL ANY)")
  endforeach()
  install(FILES ${PROJECT_BINARY_DIR}/tracejit.man DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 RENAME tracejit.1)
  install(FILES ${PROJECT_BINARY_DIR}/tracejit.bash
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tracejit)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The tracejit project")
  set(CPACK_PACKAGE_DESCRIPTION
    "A C library and a command that record tensor programs into graphs, check the\nrecordings, and compile them for the CPU or an NVIDIA GPU.")
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  # LLVM is opened on first use, so dpkg-shlibdeps cannot see it.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libllvm19 | libllvm20 | libllvm21 | libllvm22 | libllvm23")
  # So is LAPACK, which only linear algebra uses. With an alternative here, a machine that has the slow
  # reference library would get no other.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libopenblas0-pthread")
  # What a program needs in order to link the archive.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libjpeg-dev, libpng-dev, libprotobuf-c-dev, zlib1g-dev")
  include(CPack)
endif()
