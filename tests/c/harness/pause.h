/* Pausing a rank, service thread and all, as a debugger or a frozen cgroup does. */
#pragma once
#include "harness.h"
#include <signal.h>

/* Has a helper resume a process. Give the answer to await_helper. */
static inline pid_t resume_after(pid_t paused, double seconds) {
    pid_t helper = fork_helper();
    if (helper) return helper;
    usleep(seconds * 1e6);
    _exit(kill(paused, SIGCONT) ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Pauses this process. The helper stops it too, so that it cannot be resumed first. */
static inline void pause_for(double seconds) {
    pid_t paused = getpid(), helper = fork_helper();
    if (!helper) {
        kill(paused, SIGSTOP);
        usleep(seconds * 1e6);
        _exit(kill(paused, SIGCONT) ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    EQUAL(await_helper(helper), 0);
}
