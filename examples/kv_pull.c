/* A decoder pulls one request's pages out of a prefill server's KV cache, in every layer at once. The server takes no
 * part, and hears when it may reuse the pages. */
#include "ranks.h"
#include <string.h>

enum { LAYERS = 8, PAGES = 64, PAGE = 4096, MOVED = 3 };

static const ucp_tag_t request_id = 17;
static const uint64_t used[MOVED] = {40, 3, 21}, free_pages[MOVED] = {0, 1, 2};
static char cache[LAYERS][PAGES][PAGE]; /* or each layer from cudaMalloc */

static void prefill(void) {
    ucp_mem_h regions[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int n = 0; n < MOVED; n++) memset(cache[layer][used[n]], layer + used[n], PAGE);
        ucp_mem_map_params_t memory = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                       .address = cache[layer],
                                       .length = sizeof cache[layer]};
        void *key;
        size_t key_size;
        CHECK(ucp_mem_map(context, &memory, &regions[layer]) == UCS_OK);
        CHECK(ucp_rkey_pack(context, regions[layer], &key, &key_size) == UCS_OK);
        tell(0, key, key_size);
        ucp_rkey_buffer_release(key);
    }
    finish(ucp_tag_recv_nbx(worker, NULL, 0, request_id, UINT64_MAX, &plain));
    for (int layer = 0; layer < LAYERS; layer++) CHECK(ucp_mem_unmap(context, regions[layer]) == UCS_OK);
}

static void decode(ucp_ep_h server) {
    ferrywire_layer_t layers[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
        layers[layer] = (ferrywire_layer_t){.buffer = cache[layer], .length = sizeof cache[layer]};
        CHECK(ucp_ep_rkey_unpack(server, hear(1), &layers[layer].rkey) == UCS_OK);
    }
    ferrywire_blocks_t blocks = {.layers = layers,
                                 .layer_count = LAYERS,
                                 .local_ids = free_pages,
                                 .remote_ids = used,
                                 .block_count = MOVED,
                                 .block_size = PAGE,
                                 .notify = &request_id};
    finish(ferrywire_read_blocks(server, &blocks, &plain));

    for (int layer = 0; layer < LAYERS; layer++) {
        for (int at = 0; at < MOVED * PAGE; at++) CHECK(cache[layer][free_pages[at / PAGE]][at % PAGE] == (char)(layer + used[at / PAGE]));
        ucp_rkey_destroy(layers[layer].rkey);
    }
}

int main(void) {
    start_ranks(2);
    ucp_ep_h ep = connect_to(!rank);
    if (rank == 1) prefill();
    else decode(ep);
    end_ranks();
    printf("pulled %d pages of %d layers\n", MOVED, LAYERS);
}
