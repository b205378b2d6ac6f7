// gaps SECONDS: watches the clock, and prints the percentage of the time in which it was kept from running.
#include "common.h"

int main(int argc, char **argv) {
    double duration = argument(argc, argv, 1, 1), lost = 0, last = seconds(CLOCK_MONOTONIC);
    for (double end = last + duration, now; last < end; last = now) {
        now = seconds(CLOCK_MONOTONIC);
        if (now - last > 0.5e-6)
            lost += now - last;
    }
    printf("%.2f\n", 100 * lost / duration);
    return 0;
}
