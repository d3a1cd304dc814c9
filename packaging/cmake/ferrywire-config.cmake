# find_package(ferrywire) gives ferrywire::ferrywire, which is libucp with the UCP headers and ferrywire.h.
get_filename_component(_ferrywire_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET ferrywire::ferrywire)
  add_library(ferrywire::ferrywire SHARED IMPORTED)
  set_target_properties(ferrywire::ferrywire PROPERTIES
    IMPORTED_LOCATION "${_ferrywire_prefix}/lib/libucp.so.0"
    IMPORTED_SONAME libucp.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_ferrywire_prefix}/include")
endif()
unset(_ferrywire_prefix)
