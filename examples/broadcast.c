/* A trainer sends its weights to several replicas, all at once. */
#include "ranks.h"

enum { REPLICAS = 3, TENSORS = 4, VALUES = 1 << 18 };

static float weights[TENSORS][VALUES]; /* or from cudaMalloc */

static void train(void) {
    for (int at = 0; at < TENSORS * VALUES; at++) weights[at / VALUES][at % VALUES] = at / VALUES + 0.5f;
    ucs_status_ptr_t sends[REPLICAS * TENSORS], *next = sends;
    for (int replica = 1; replica <= REPLICAS; replica++) {
        ucp_ep_h ep = connect_to(replica);
        for (int tag = 0; tag < TENSORS; tag++) *next++ = ucp_tag_send_nbx(ep, weights[tag], sizeof weights[tag], tag, &plain);
    }
    while (next != sends) finish(*--next);
}

static void serve(void) {
    connect_to(0);
    for (int tag = 0; tag < TENSORS; tag++) {
        finish(ucp_tag_recv_nbx(worker, weights[tag], sizeof weights[tag], tag, UINT64_MAX, &plain));
        for (int at = 0; at < VALUES; at++) CHECK(weights[tag][at] == tag + 0.5f);
    }
}

int main(void) {
    start_ranks(1 + REPLICAS);
    if (rank == 0) train();
    else serve();
    end_ranks();
    printf("%d replicas have the weights\n", REPLICAS);
}
