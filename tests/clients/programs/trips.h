/* Times round trips, and prints them as `trips.py` does. */
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TRIPS = 20, TRIP_PAUSE_US = 60000 };

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Every rank calls this, and one of them leads. Trip 0 is not timed. */
static void time_trips(const char *name, bool leads, void (*trip)(int number)) {
    if (leads) printf("round trips, %s:", name);
    for (int number = 0; number <= TRIPS; number++) {
        if (leads && number % 4 == 0) usleep(TRIP_PAUSE_US);
        double start = seconds();
        trip(number);
        if (leads && number) printf(" %.6f", seconds() - start);
    }
    if (leads) puts(""), fflush(stdout);
}
