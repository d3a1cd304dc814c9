/* What is particular to AMD's runtime. Everything else runs on it through --rocm. */
#include "harness/harness.h"

/* The runtime is loaded, as in any program that links it, and host messages must leave it unstarted. */
CASE(rocm_not_started_unasked, ROCM | GPU | BARE | ONCE) {
    gpu_load();
    connect_ranks();
    EACH_SIZE(size) exchange(ep, size);
    CHECK(!rocm_is_started());
    gpu_start();
    begin_round(DEVICE, DEVICE);
    EACH_SIZE(size) exchange(ep, size);
}

CASE(rocm_memory_types, ROCM | GPU | ONCE | SILENT) {
    const uint64_t both = 1 << UCS_MEMORY_TYPE_ROCM | 1 << UCS_MEMORY_TYPE_ROCM_MANAGED;
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    OK(ucp_context_query(context, &attr));
    EQUAL(attr.memory_types & both, both);
    EQUAL(memory_type_of(PINNED), UCS_MEMORY_TYPE_HOST);
    EQUAL(memory_type_of(POOL), UCS_MEMORY_TYPE_ROCM);
    EQUAL(memory_type_of(VIRTUAL), UCS_MEMORY_TYPE_ROCM);
    EQUAL(memory_type_of(MANAGED), UCS_MEMORY_TYPE_ROCM_MANAGED);
}

/* Exporting a small allocation would retire the block that it was carved from. However often one is sent,
 * the only export is that of the library's own buffer, which outlasts a pause. */
CASE(rocm_small_buffers_share_one_export, ROCM | GPU | PAIR | ONCE, .proves = "gpu_bounce") {
    for (int round = 0; round < 2; round++) {
        buffer_t out = blank(DEVICE, 512 * KIB), in = blank(DEVICE, 512 * KIB);
        for (int i = 0; i < 8; i++) exchange_buffers(ep, out, in), barrier();
        DROP(out), DROP(in);
        if (!round) progress_for(1.8);
    }
    EQUAL(gpu_calls("hipIpcGetMemHandle"), 1);
}

/* A reset destroys the library's streams and buffers, and nothing tells it so. */
CASE(rocm_device_reset, ROCM | GPU | PAIR | ONCE) {
    begin_round(DEVICE, DEVICE);
    for (int life = 0; life < 3; life++) {
        EACH_SIZE(size) exchange(ep, size);
        exchange(ep, 3 * MIB);
        barrier();
        rocm_reset();
        barrier();
    }
}

/* One worker sends from either vendor's GPU to the other's. */
CASE(rocm_and_cuda_in_one_process, ROCM | GPU | ONCE, .proves = "self") {
    if (!gpu_is_simulated()) skip("it needs the simulations of both vendors");
    rocm = false, gpu_start();
    ucp_address_t *address;
    size_t address_size;
    OK(ucp_worker_get_address(worker, &address, &address_size));
    ucp_ep_h self = connect_address(worker, address, NULL);
    ucp_worker_release_address(worker, address);
    for (int from_rocm = 0; from_rocm < 2; from_rocm++)
        EACH_SIZE(size) {
            rocm = from_rocm;
            buffer_t out = filled(DEVICE, size, mine(0));
            rocm = !from_rocm;
            buffer_t in = blank(DEVICE, size);
            ucs_status_ptr_t sending = ucp_tag_send_nbx(self, out.data, size, 1, &plain);
            DONE(irecv(in, 1));
            DONE(sending);
            EXPECT(in, mine(0));
            DROP(in);
            rocm = from_rocm;
            DROP(out);
        }
    DONE(ucp_ep_close_nbx(self, &plain));
}

/* Once the ranks have seen that their vendors differ, neither exports to the other, let alone imports. */
CASE(rocm_and_cuda_share_no_handles, ROCM | GPU | PAIR | BARE | ONCE, .proves = "shm") {
    gpu_load();
    if (!gpu_is_simulated()) skip("it needs the simulations of both vendors");
    rocm = rank, gpu_start();
    connect_ranks();
    begin_round(DEVICE, DEVICE);
    exchange(ep, 512 * KIB);
    barrier();
    for (int i = 0; i < 3; i++) exchange(ep, 4 * MIB);
    EQUAL(gpu_calls(rocm ? "hipIpcGetMemHandle" : "cuIpcGetMemHandle"), 0);
    EQUAL(gpu_calls(rocm ? "hipIpcOpenMemHandle" : "cuIpcOpenMemHandle"), 0);
}
