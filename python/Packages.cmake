# CMake's own errors name one missing file at a time, and no package. So on Debian this names all the packages that
# are missing. They may have been installed in other ways, so it is no error.
function(tracejit_name_missing_packages)
  find_program(DPKG_QUERY dpkg-query)
  if(NOT DPKG_QUERY)
    return()
  endif()
  set(missing)
  foreach(package IN LISTS ARGN)
    execute_process(COMMAND ${DPKG_QUERY} -W "-f=\${db:Status-Status}" ${package} OUTPUT_VARIABLE status ERROR_QUIET)
    if(NOT status MATCHES "^installed")
      string(APPEND missing " ${package}")
    endif()
  endforeach()
  if(missing)
    message(WARNING "Some Debian packages are missing. If the build fails, install them and try again:\n"
      "  sudo apt install${missing}")
  endif()
endfunction()
