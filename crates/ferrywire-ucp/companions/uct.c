/* libuct.so.0. Ferrywire has no transport-level API, but Open MPI 5 links one and asks it for
 * components when it starts. Given none, it leaves its uct transport out and carries on. */
#include <ucs/type/status.h>

ucs_status_t uct_query_components(void ***components, unsigned *count) {
    *components = NULL;
    *count = 0;
    return UCS_OK;
}

/* The rest must exist for the loader's sake. They ignore their arguments, so one shape serves
 * those that would make or use an object, and another those that would release one. */
#define REFUSES(name) ucs_status_t name(void) { return UCS_ERR_UNSUPPORTED; }
#define RELEASES(name) void name(void) {}

REFUSES(uct_component_query)
REFUSES(uct_ep_connect_to_ep)
REFUSES(uct_ep_create)
REFUSES(uct_ep_get_address)
REFUSES(uct_iface_get_address)
REFUSES(uct_iface_get_device_address)
REFUSES(uct_iface_open)
REFUSES(uct_iface_query)
REFUSES(uct_iface_set_am_handler)
REFUSES(uct_md_config_read)
REFUSES(uct_md_iface_config_read)
REFUSES(uct_md_mem_dereg)
REFUSES(uct_md_mem_reg)
REFUSES(uct_md_mkey_pack)
REFUSES(uct_md_open)
REFUSES(uct_md_query)
REFUSES(uct_md_query_tl_resources)
REFUSES(uct_rkey_release)
REFUSES(uct_rkey_unpack)
REFUSES(uct_worker_create)

RELEASES(uct_config_release)
RELEASES(uct_ep_destroy)
RELEASES(uct_iface_close)
RELEASES(uct_md_close)
RELEASES(uct_release_component_list)
RELEASES(uct_release_tl_resource_list)
RELEASES(uct_worker_destroy)
