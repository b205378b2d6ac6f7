// Prints libpfm4's codes for each event name on stdin, or `?`. LIBPFM_FORCE_PMU chooses the processor.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Declared here, so that the library alone is needed.
int pfm_initialize(void);
int pfm_get_event_encoding(const char *name, int levels, char **full_name, int *index, uint64_t **codes, int *count);

int main(void) {
    const int user_and_kernel = 9;
    char name[512];
    if (pfm_initialize() != 0) return 1;
    while (scanf("%511s", name) == 1) {
        uint64_t *codes = NULL;
        int count = 0;
        if (pfm_get_event_encoding(name, user_and_kernel, NULL, NULL, &codes, &count) != 0) puts("?");
        else printf("%lx %lx\n", codes[0], count > 1 ? codes[1] : 0);
        free(codes);
    }
    return 0;
}
