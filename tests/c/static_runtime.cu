/* A program with a statically linked CUDA runtime sends 288 device bytes to itself, under a transport
 * list that names nothing for the GPU. Nothing can hook this program's allocations.
 *
 * docs/testing.md has the nvcc command. Prints PASS, FAIL or SKIP, as the conformance cases do. */
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { SIZE = 288, DEADLINE_SECONDS = 60, EXIT_SKIP = 77 };

static void require(bool succeeded, const char *what, const char *cause) {
    if (succeeded) return;
    printf("FAIL %s: %s\n", what, cause);
    exit(EXIT_FAILURE);
}

static void check(cudaError_t error, const char *call) {
    require(error == cudaSuccess, call, cudaGetErrorString(error));
}

static void check(ucs_status_t status, const char *call) { require(status == UCS_OK, call, ucs_status_string(status)); }

#define OK(call) check(call, #call)

static __host__ __device__ unsigned char pattern(unsigned at) { return at * 7 + at / 256 + 1; }

static __global__ void fill(unsigned char *bytes) { bytes[threadIdx.x] = pattern(threadIdx.x); }

static ucs_status_t finish(ucp_worker_h worker, ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(worker);
    ucp_request_free(request);
    return status;
}

int main() {
    alarm(DEADLINE_SECONDS);
    setenv("UCX_TLS", "rc,shm,self", true);
    int devices = 0;
    cudaError_t found = cudaGetDeviceCount(&devices);
    if (found != cudaSuccess || !devices) return printf("SKIP no GPU: %s\n", cudaGetErrorString(found)), EXIT_SKIP;

    ucp_params_t params = {};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    ucp_context_h context;
    OK(ucp_init(&params, NULL, &context));
    const ucp_worker_params_t defaults = {};
    ucp_worker_h worker;
    OK(ucp_worker_create(context, &defaults, &worker));
    ucp_address_t *address;
    size_t address_size;
    OK(ucp_worker_get_address(worker, &address, &address_size));
    ucp_ep_params_t to_self = {};
    to_self.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to_self.address = address;
    ucp_ep_h ep;
    OK(ucp_ep_create(worker, &to_self, &ep));
    ucp_worker_release_address(worker, address);

    unsigned char *out, *in, arrived[SIZE];
    OK(cudaMalloc(&out, SIZE));
    OK(cudaMalloc(&in, SIZE));
    OK(cudaMemset(in, 0, SIZE));
    fill<<<1, SIZE>>>(out);
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());

    const ucp_request_param_t plain = {};
    ucs_status_ptr_t sending = ucp_tag_send_nbx(ep, out, SIZE, 1, &plain);
    OK(finish(worker, ucp_tag_recv_nbx(worker, in, SIZE, 1, ~(ucp_tag_t)0, &plain)));
    OK(finish(worker, sending));
    OK(cudaMemcpy(arrived, in, SIZE, cudaMemcpyDeviceToHost));
    for (unsigned at = 0; at < SIZE; at++) require(arrived[at] == pattern(at), "the message", "a byte is wrong");

    OK(finish(worker, ucp_ep_close_nbx(ep, &plain)));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    OK(cudaFree(out));
    OK(cudaFree(in));
    puts("PASS");
}
