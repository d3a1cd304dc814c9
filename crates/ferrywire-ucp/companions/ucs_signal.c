/* libucs_signal.so.0. UCX's installs signal handlers, and Ferrywire installs none.
 * The file exists because the RAPIDS loader takes its bundled copy of any library that it cannot
 * find, and that copy would bring UCX's own libucs in with it. */
#include <dlfcn.h>
#include <stddef.h>

/* That loader asks for names such as `libucs.so`, and a running process cannot add to its search path. A library that has
 * been opened by such a name is found by it from then on, and from here this folder is searched. Returns the error, if any. */
const char *ferrywire_open_beside(const char *name) { return dlopen(name, RTLD_LAZY) ? NULL : dlerror(); }
