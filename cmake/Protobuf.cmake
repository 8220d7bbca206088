# Generated protobuf-c code. Every .proto under serialize/ becomes part of the library, and its header is
# included by its place in the tree: "serialize/onnx/onnx.pb-c.h".
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

function(tracejit_add_protos target)
  set(folder ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${folder})
  foreach(proto IN LISTS ARGN)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${proto})
    string(REGEX REPLACE "\\.proto$" ".pb-c" stem ${folder}/${name})
    add_custom_command(OUTPUT ${stem}.c ${stem}.h
      COMMAND ${PROTOC_C} --c_out=${folder} --proto_path=${PROJECT_SOURCE_DIR} ${proto}
      DEPENDS ${proto} COMMENT "Generating C for ${name}" VERBATIM)
    target_sources(${target} PRIVATE ${stem}.c ${stem}.h)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${folder}>)
  target_link_libraries(${target} PUBLIC PkgConfig::PROTOBUF_C)
endfunction()
