# The extension module, with the library linked into it. `pip install .` at the project's root starts here.
cmake_minimum_required(VERSION 3.25)
include(Packages.cmake)
# Before project(), which needs the compiler.
tracejit_name_missing_packages(python3-dev gcc pkg-config clang-19 llvm-19-dev libdlpack-dev libjpeg-dev libjsmn-dev
  libpng-dev libprotobuf-c-dev libxxhash-dev protobuf-c-compiler zlib1g-dev libopenblas0-pthread)
project(tracejit_python LANGUAGES C)

option(TRACEJIT_PYTHON_USE_INSTALLED "Link an installed tracejit's archive, and compile only the extension" OFF)

set(CMAKE_C_FLAGS_RELEASE -O2)
if(TRACEJIT_PYTHON_USE_INSTALLED)
  find_package(tracejit REQUIRED)
else()
  add_subdirectory(.. library EXCLUDE_FROM_ALL)
endif()
include(../cmake/Options.cmake)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI ${sources})
target_include_directories(_native SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_native PRIVATE tracejit::static)
# Only the module's entry point is visible, so another tracejit in the process does not meet this one.
set_target_properties(_native PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION tracejit)
