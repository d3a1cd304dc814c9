/* libucs_signal.so.0. UCX's installs signal handlers, and Ferrywire installs none.
 * The file exists because the RAPIDS loader takes its bundled copy of any library that it cannot
 * find, and that copy would bring UCX's own libucs in with it. */

typedef int c_forbids_an_empty_file;
