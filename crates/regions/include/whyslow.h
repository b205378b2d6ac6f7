/* Names regions of a program for whyslow, and pauses its recording. For C99 and C++, with GCC or Clang.
 *
 *     void serve(void) {
 *         WHYSLOW_REGION("query");    // until the end of the block
 *         ...
 *     }
 *
 * Without whyslow a marker tests one variable. Define WHYSLOW_DISABLE to compile even that away.
 * With glibc before 2.34, link with -ldl. Licensed under MIT or Apache-2.0.
 */
#ifndef WHYSLOW_H
#define WHYSLOW_H

#include <stddef.h>
#include <stdint.h>

/* One pass through a region. Its contents are whyslow's. */
typedef struct {
    uint64_t state[12];
} whyslow_region;

struct whyslow_markers_ {
    void (*begin)(whyslow_region *, const char *, size_t);
    void (*end)(const whyslow_region *);
    void (*set_paused)(int);
};

#if defined(__linux__) && !defined(WHYSLOW_DISABLE)
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

/* The path is under /proc/PID, and that id may since have gone to somebody else's process, which could then show us
 * any file. */
__attribute__((unused)) static int whyslow_is_ours_(const char *path) {
    char folder[64] = {0};
    const char *name = strrchr(path, '/');
    struct stat own;
    if (!name || (size_t)(name - path) >= sizeof folder) return 0;
    memcpy(folder, path, (size_t)(name - path));
    if (stat(folder, &own) || own.st_uid != geteuid()) return 0;
    return !stat(path, &own) && S_ISREG(own.st_mode) && own.st_uid == geteuid();
}

__attribute__((noinline, cold, unused)) static const struct whyslow_markers_ *whyslow_load_(void) {
    const struct whyslow_markers_ *(*attach)(const char *) = NULL;
    const struct whyslow_markers_ *markers;
    const int programs_errno = errno;
    const char *path = getenv("WHYSLOW_MARKERS");
    if (path && !getauxval(AT_SECURE) && whyslow_is_ours_(path)) {
        void *library = dlopen(path, RTLD_NOW), *symbol = library ? dlsym(library, "whyslow_markers_1") : NULL;
        memcpy(&attach, &symbol, sizeof symbol);
    }
    markers = attach ? attach(path) : NULL;
    errno = programs_errno;
    return markers;
}

static inline const struct whyslow_markers_ *whyslow_attached_(void) {
    static const struct whyslow_markers_ *markers;
    static int has_looked;
    if (__builtin_expect(!__atomic_load_n(&has_looked, __ATOMIC_ACQUIRE), 0)) {
        __atomic_store_n(&markers, whyslow_load_(), __ATOMIC_RELAXED);
        __atomic_store_n(&has_looked, 1, __ATOMIC_RELEASE);
    }
    return __atomic_load_n(&markers, __ATOMIC_RELAXED);
}
#else
static inline const struct whyslow_markers_ *whyslow_attached_(void) { return NULL; }
#endif

/* The name is copied. Regions may nest and overlap. */
static inline void whyslow_begin(whyslow_region *region, const char *name) {
    const struct whyslow_markers_ *markers = whyslow_attached_();
    region->state[0] = 0;
    if (__builtin_expect(markers != NULL, 0)) markers->begin(region, name, __builtin_strlen(name));
}

static inline void whyslow_end(whyslow_region *region) {
    const struct whyslow_markers_ *markers = __builtin_expect(region->state[0] != 0, 0) ? whyslow_attached_() : NULL;
    if (markers) markers->end(region);
    region->state[0] = 0;
}

/* Leaves all that every thread and process does out of the report, until whyslow_resume. Pauses do not nest. */
static inline void whyslow_pause(void) {
    const struct whyslow_markers_ *markers = whyslow_attached_();
    if (markers) markers->set_paused(1);
}

static inline void whyslow_resume(void) {
    const struct whyslow_markers_ *markers = whyslow_attached_();
    if (markers) markers->set_paused(0);
}

#define WHYSLOW_SCOPE_(variable, name)                             \
    whyslow_region variable __attribute__((cleanup(whyslow_end))); \
    whyslow_begin(&variable, name)
#define WHYSLOW_JOIN_(first, second) first##second
#define WHYSLOW_VARIABLE_(number) WHYSLOW_JOIN_(whyslow_region_, number)
/* A region from here to the end of the block. */
#define WHYSLOW_REGION(name) WHYSLOW_SCOPE_(WHYSLOW_VARIABLE_(__COUNTER__), name)

#endif
