/* Steering the simulated RDMA cards. docs/simulated-cards.md has their commands. */
#pragma once
#include "harness.h"
#include <dlfcn.h>
#include <stdarg.h>

/* The traits of a case that sets the cards up and then starts the library itself. */
#define ON_CARDS (PAIR | CARD | ONCE | BARE)

/* Gives a command, and answers its count. Skips the case on any other cards. */
__attribute__((format(printf, 1, 2))) static inline uint64_t cards(const char *format, ...) {
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);
    uint64_t (*obey)(const char *) = library ? dlsym(library, "ferrywire_sim_fabric") : NULL;
    if (!obey) skip("the case needs the simulated cards");
    char command[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    return obey(command);
}

/* Both ranks call it, and the command takes effect between their calls. */
static inline void tell_cards(const char *command) {
    idle_barrier();
    if (!rank) cards("%s", command);
    idle_barrier();
}

/* Gives both ranks every card of a machine such as "infiniband 8". */
static inline void use_cards(const char *machine) {
    tell_cards(machine);
    char list[128] = "lo";
    for (int card = 0; card < atoi(strchr(machine, ' ')); card++) sprintf(strchr(list, 0), ",sim%d:1", card);
    setenv("UCX_NET_DEVICES", list, true);
}

/* What this process has sent, fetched and had accessed through a card. */
static inline uint64_t bytes_of(int card) { return cards("count bytes of sim%d", card); }

/* A long transfer asks for a second rail, and does not wait for it. Each of these messages follows one step of its making. */
static inline void await_rails(void) {
    for (int step = 0; step < 3; step++) {
        OK(landed(isend(host_view("", 0), 98)));
        DONE(irecv(host_view("", 0), 98));
    }
    barrier();
}

/* Ends a case whose endpoint has failed, or is about to. */
static inline void abandon_peer(void) {
    force_close(ep);
    ep = NULL;
}
