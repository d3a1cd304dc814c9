# Answers find_package(ucx) with Ferrywire, under the names that UCX's clients ask for.
get_filename_component(_ferrywire_prefix "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
set(UCX_INCLUDE_DIRS "${_ferrywire_prefix}/include")
# A folder, as in UCX.
set(UCX_LIBRARIES "${_ferrywire_prefix}/lib")

foreach(_ferrywire_library ucp ucs uct)
  if(NOT TARGET ucx::${_ferrywire_library})
    add_library(ucx::${_ferrywire_library} SHARED IMPORTED)
    set_target_properties(ucx::${_ferrywire_library} PROPERTIES
      IMPORTED_LOCATION "${UCX_LIBRARIES}/lib${_ferrywire_library}.so.0"
      IMPORTED_SONAME lib${_ferrywire_library}.so.0
      INTERFACE_INCLUDE_DIRECTORIES "${UCX_INCLUDE_DIRS}")
    if(_ferrywire_library STREQUAL "ucs")
      # The ucs calls are in libucp.
      set_property(TARGET ucx::ucs PROPERTY INTERFACE_LINK_LIBRARIES ucx::ucp)
    endif()
  endif()
endforeach()
unset(_ferrywire_prefix)
