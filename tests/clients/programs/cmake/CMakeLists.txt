# TREE is an installation, whose bin is on PATH.
cmake_minimum_required(VERSION 3.19)
project(linked C)

find_package(ferrywire 0.1 REQUIRED)
add_executable(as_ferrywire linked.c)
target_link_libraries(as_ferrywire ferrywire::ferrywire)

find_package(ucx QUIET NO_CMAKE_SYSTEM_PATH HINTS ${TREE})
string(FIND "${ucx_DIR}" ${TREE} at)
if(at EQUAL 0)
  message(FATAL_ERROR "Ferrywire hides a real UCX unasked")
endif()

foreach(version 1.23 1.9...1.21 1.9...<1.22)
  unset(ucx_DIR CACHE)
  find_package(ucx ${version} QUIET NO_DEFAULT_PATH PATHS ${TREE}/lib/ferrywire-ucx)
  if(ucx_FOUND)
    message(FATAL_ERROR "${ucx_VERSION} passes for ${version}")
  endif()
endforeach()

list(PREPEND CMAKE_PREFIX_PATH ${TREE}/lib/ferrywire-ucx)
find_package(ucx 1.15 REQUIRED)
find_package(ucx 1.22.0 EXACT REQUIRED)
add_executable(as_ucx linked.c)
target_link_libraries(as_ucx ucx::ucp ucx::ucs ucx::uct)
