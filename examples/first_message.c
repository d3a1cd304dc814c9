/* One process sends another an array. The buffers could as well come from cudaMalloc. */
#include "ranks.h"

int main(void) {
    start_ranks(2);
    ucp_ep_h ep = connect_to(!rank);

    double out[5] = {0, 1, 2, 3, 4}, in[5] = {0};
    if (rank == 1) finish(ucp_tag_send_nbx(ep, out, sizeof out, 1, &plain));
    else finish(ucp_tag_recv_nbx(worker, in, sizeof in, 1, UINT64_MAX, &plain));

    end_ranks();
    printf("received %.1f %.1f %.1f %.1f %.1f\n", in[0], in[1], in[2], in[3], in[4]);
}
