/* Built with nothing but what pkg-config says. */
#include <stdio.h>

const char *ucp_get_version_string(void);

int main(void) { return puts(ucp_get_version_string()) < 0; }
