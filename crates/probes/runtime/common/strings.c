// The compiler may call these two for what the source does with plain assignments.
#include "system.h"

void *memset(void *start, int byte, size_t bytes) {
    void *next = start;
    __asm__ volatile("rep stosb" : "+D"(next), "+c"(bytes) : "a"(byte) : "memory");
    return start;
}

void *memcpy(void *start, const void *from, size_t bytes) {
    void *next = start;
    __asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(bytes) : : "memory");
    return start;
}
