/* Built with what pkg-config or CMake says, with UCX's headers or without. */
#include <ferrywire.h>
#include <stdio.h>

/* Only Ferrywire's libucp has this. */
void *extension = ferrywire_ep_explain;

int main(void) { return puts(ucp_get_version_string()) < 0; }
