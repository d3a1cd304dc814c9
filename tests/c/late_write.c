/* Memory that the application has been given back is written by nobody, however long a peer was paused in a copy. */
#include "harness/pause.h"
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

/* Longer than any wait that could pass for patience. */
#define PAUSE 1.5
#define SIZE (8 * MIB)

static volatile bool pauses_at_a_write;

/* Stands in for the C library's, so that the pause comes after the library has decided to write. */
ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count, const struct iovec *remote,
                          unsigned long remote_count, unsigned long flags) {
    if (pauses_at_a_write) pauses_at_a_write = false, raise(SIGSTOP);
    return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}

/* Returns rank 1's process id. */
static pid_t begin(void) {
    setenv("UCX_RNDV_SCHEME", "put_zcopy", true);
    connect_ranks();
    exchange(ep, MIB);
    pid_t other = swap_number(getpid());
    pauses_at_a_write = rank;
    return other;
}

static void await_pause(pid_t other) {
    siginfo_t stopped = {0};
    WAIT_UNTIL(waitid(P_PID, other, &stopped, WSTOPPED | WNOHANG) == 0 && stopped.si_pid);
}

/* The buffer is rank 0's again, and rank 1 is about to exit. */
static void expect_left_alone(buffer_t buffer, pid_t helper) {
    fill(buffer, mine(7));
    EQUAL(await_helper(helper), 0);
    outlive_peer();
    EXPECT(buffer, mine(7));
    DROP(buffer);
}

static void send_until_cut(void) {
    finish(isend(filled(HOST, SIZE, mine(0)), 1));
    exit(EXIT_SUCCESS);
}

/* Cuts the link, as a forced close does when a send is outstanding. */
static void give_up(void) {
    ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(ep, "x", 1, 2, &plain);
    ucp_request_param_t rendezvous = with_flags(UCP_AM_SEND_FLAG_RNDV);
    ucs_status_ptr_t offering = ucp_am_send_nbx(ep, 0, NULL, 0, "x", 1, &rendezvous);
    OK(force_close(ep));
    ep = NULL;
    STATUS(finish(sending), UCS_ERR_CANCELED);
    STATUS(finish(offering), UCS_ERR_CANCELED);
}

CASE(late_write_after_a_forced_close, PAIR | ONCE | BARE, .proves = "cma") {
    pid_t other = begin();
    if (rank) send_until_cut();
    buffer_t in = blank(HOST, SIZE);
    ucs_status_ptr_t receiving = irecv(in, 1);
    await_pause(other);
    pid_t helper = resume_after(other, PAUSE);
    give_up();
    REFUSED(finish(receiving));
    expect_left_alone(in, helper);
}

CASE(late_write_after_a_destroy, PAIR | ONCE | BARE, .proves = "cma") {
    pid_t other = begin();
    if (rank) send_until_cut();
    buffer_t in = blank(HOST, SIZE);
    ucp_request_free(irecv(in, 1));
    await_pause(other);
    pid_t helper = resume_after(other, PAUSE);
    ucp_worker_destroy(worker);
    worker = NULL, ep = NULL;
    expect_left_alone(in, helper);
}

static window_t await_a_paused_put(pid_t other) {
    window_t window = open_window(blank(HOST, SIZE));
    if (rank) landed(put(filled(HOST, SIZE, mine(0)), window, 0)), exit(EXIT_SUCCESS);
    await_pause(other);
    ucp_rkey_destroy(window.key);
    return window;
}

CASE(late_write_after_an_unmap, PAIR | ONCE | BARE, .proves = "cma") {
    pid_t other = begin();
    window_t window = await_a_paused_put(other);
    pid_t helper = resume_after(other, PAUSE);
    OK(ucp_mem_unmap(context, window.memory));
    expect_left_alone(window.local, helper);
}

/* The waits have no timeout, so they must notice a death. */
CASE(late_write_ends_with_its_writer, PAIR | ONCE | BARE, .proves = "cma") {
    pid_t other = begin();
    if (rank) send_until_cut();
    buffer_t in = blank(HOST, SIZE);
    ucs_status_ptr_t receiving = irecv(in, 1);
    await_pause(other);
    give_up();
    CHECK(is_pending(receiving));
    kill_peer();
    REFUSED(finish(receiving));
    DROP(in);
}

CASE(late_put_ends_with_its_writer, PAIR | ONCE | BARE, .proves = "cma") {
    window_t window = await_a_paused_put(begin());
    kill_peer();
    OK(ucp_mem_unmap(context, window.memory));
    EXPECT_BLANK(window.local);
    DROP(window.local);
}

/* Rank 1 is paused with more gets in flight than a link holds, while rank 0 unmaps the memory and writes over it. */
CASE(late_read_after_an_unmap, PAIR) {
    enum { GETS = 96 };
    pid_t other = swap_number(getpid());
    buffer_t first = blank(HOST, 256 * KIB), in[GETS];
    ucs_status_ptr_t getting[GETS];
    window_t window = open_window(filled(HOST, first.size, mine(0)));
    OK(landed(get(first, window, 0)));
    for (int i = 0; i < GETS; i++) in[i] = blank(HOST, rank ? first.size : 1);
    barrier();
    if (rank) {
        for (int i = 0; i < GETS; i++) getting[i] = get(in[i], window, 0);
        progress();
        raise(SIGSTOP);
    } else {
        await_pause(other);
        progress_for(0.05);
    }
    OK(ucp_mem_unmap(context, window.memory));
    fill(window.local, 0);
    if (!rank) CHECK(!kill(other, SIGCONT));
    for (int i = 0; i < GETS; i++) {
        if (rank && finish(getting[i]) == UCS_OK) EXPECT(in[i], theirs(0));
        DROP(in[i]);
    }
    flush();
    exchange(ep, 8);
    ucp_rkey_destroy(window.key);
    DROP(window.local), DROP(first);
}
