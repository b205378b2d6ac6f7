// Tells whyslow which modules are loaded, and makes the changes that it orders. src/link.rs is the other end.
//
// This happens before any constructor runs, and again whenever the loader has mapped or unmapped something, which is
// before any of the new code can run. So no thread is ever inside an instruction that is being replaced.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "loader.h"

#pragma weak _r_debug
// musl's pointer to the same.
extern struct r_debug *_dl_debug_addr __attribute__((weak));
extern char **__environ __attribute__((weak));

#ifndef VARIABLE
#define VARIABLE "WHYSLOW_CALLS"
#define WORKS_WITH_MUSL
#endif

enum { MOST_MODULES = 4096 };
enum order_kind { END, START, RESERVE, WRITE, PROTECT, PATCH, EXTENT, NOTE };

struct order {
    uint64_t kind, address, bytes, value;
};

// The loader's list of modules.
static const struct r_debug *debug;
// The last stands for any that whyslow names and that is not there.
static struct module modules[MOST_MODULES + 1];
static size_t module_count;
static struct sockaddr_un server = {.sun_family = AF_UNIX};
static size_t server_bytes;
static bool reports_modules = true, has_started;

static bool transfer(long call, long socket, void *start, size_t bytes) {
    for (char *next = start; bytes > 0;) {
        long done = SYSTEM(call, socket, next, bytes, MSG_NOSIGNAL);
        if (done == -EINTR) continue;
        if (done <= 0) return false;
        next += done;
        bytes -= (size_t)done;
    }
    return true;
}

static bool send_word(long socket, uint64_t word) { return transfer(SYS_sendto, socket, &word, sizeof word); }

// Negative unless it is whyslow's. Once that has exited, anybody could take its address.
static long connect_to_server(void) {
    long socket = SYSTEM(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC), result;
    if (socket < 0) return socket;
    while ((result = SYSTEM(SYS_connect, socket, &server, server_bytes)) == -EINTR) {}
    struct ucred peer = {0, 0, 0};
    socklen_t size = sizeof peer;
    bool is_known = result == 0 && SYSTEM(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    if (is_known && peer.uid == SYSTEM(SYS_geteuid)) return socket;
    SYSTEM(SYS_close, socket);
    return -1;
}

// Maps the shared memory, whose path follows.
static bool start(long socket, const struct order *order) {
    static char path[64];
    if (order->value >= sizeof path || !transfer(SYS_recvfrom, socket, path, order->value)) return false;
    long file = SYSTEM(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (file < 0) return false;
    long mapped = SYSTEM(SYS_mmap, 0, order->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file);
    SYSTEM(SYS_close, file);
    if (mapped < 0) return false;
    SYSTEM(SYS_madvise, mapped, order->bytes, MADV_DONTDUMP);
    reports_modules = order->address;
    has_started = start_runtime((void *)mapped);
    if (!has_started) SYSTEM(SYS_munmap, mapped, order->bytes);
    return has_started;
}

static struct module *module_of(const struct order *order) {
    for (struct module *module = modules; module < &modules[module_count]; module++) {
        if (module->dynamic == order->value) return module;
    }
    return &modules[MOST_MODULES];
}

// Memory within a gigabyte of the module at `address`, so that 32-bit jumps reach. Below it first: its heap is above.
static uintptr_t reserve(const struct order *order) {
    const uintptr_t reach = 1 << 30, step = 1 << 20;
    for (uintptr_t distance = order->bytes; distance < 2 * reach; distance += step) {
        uintptr_t hint = order->address - distance + (distance < reach ? 0 : 2 * reach);
        if (distance < reach && distance + (64 << 10) > order->address) continue;
        uintptr_t start = (uintptr_t)map_zeros(hint, order->bytes);
        if (start && start - order->address + reach <= 2 * reach) {
            module_of(order)->stubs = start;
            module_of(order)->stub_bytes = order->bytes;
            return start;
        }
        if (start) SYSTEM(SYS_munmap, start, order->bytes);
    }
    return 0;
}

// Returns false at the end. If whyslow dies half-way, the patches so far are whole and have their stubs.
static bool obey(long socket) {
    struct order order = {END, 0, 0, 0};
    if (!transfer(SYS_recvfrom, socket, &order, sizeof order)) return false;
    switch (order.kind) {
    case START:
        return send_word(socket, start(socket, &order));
    case RESERVE:
        return send_word(socket, reserve(&order));
    case WRITE:
        return transfer(SYS_recvfrom, socket, (void *)order.address, order.bytes);
    case PROTECT:
        return send_word(socket, SYSTEM(SYS_mprotect, order.address, order.bytes, order.value) == 0);
    case PATCH:
        for (uint64_t byte = 0; byte < order.bytes; byte++) {
            ((volatile uint8_t *)order.address)[byte] = (uint8_t)(order.value >> 8 * byte);
        }
        return true;
    case EXTENT:
        module_of(&order)->start = order.address;
        module_of(&order)->bytes = order.bytes;
        return true;
    case NOTE:
        module_of(&order)->note = order.address;
        return true;
    default:
        return false;
    }
}

const struct module *module_at(uintptr_t address) {
    for (const struct module *module = modules; module < &modules[module_count]; module++) {
        if (address - module->start < module->bytes) return module;
    }
    return NULL;
}

static struct module *find_module(const struct link_map *map) {
    for (struct module *module = modules; module < &modules[module_count]; module++) {
        if (module->bias == map->l_addr && module->dynamic == (uintptr_t)map->l_ld) return module;
    }
    return NULL;
}

static void forget_unloaded_modules(void) {
    for (const struct link_map *map = debug->r_map; map; map = map->l_next) {
        struct module *module = find_module(map);
        if (module) module->is_loaded = true;
    }
    for (size_t index = module_count; index-- > 0;) {
        struct module *module = &modules[index];
        if (!module->is_loaded) {
            if (module->stubs) SYSTEM(SYS_munmap, module->stubs, module->stub_bytes);
            *module = modules[--module_count];
        }
        module->is_loaded = false;
    }
}

// The loader's lock keeps two threads from doing this at once.
void update_modules(void) {
    if (debug->r_state != RT_CONSISTENT) return;
    forget_unloaded_modules();
    size_t known = module_count;
    for (const struct link_map *map = debug->r_map; map && module_count < MOST_MODULES; map = map->l_next) {
        if (find_module(map)) continue;
        uintptr_t bias = map->l_addr, dynamic = (uintptr_t)map->l_ld;
        modules[module_count++] = (struct module){.bias = bias, .dynamic = dynamic, .start = bias, .bytes = dynamic - bias};
    }
    if (has_started) modules_changed(module_count > known);
    long socket = module_count > known && reports_modules ? connect_to_server() : -1;
    if (socket < 0) return;
    uint64_t greeting[] = {!has_started, (uintptr_t)enter_hook, debug->r_brk, module_count - known};
    bool is_open = transfer(SYS_sendto, socket, greeting, sizeof greeting);
    for (struct module *module = &modules[known]; is_open && module < &modules[module_count]; module++) {
        is_open = send_word(socket, module->bias) && send_word(socket, module->dynamic);
    }
    while (is_open) is_open = obey(socket);
    SYSTEM(SYS_close, socket);
}

static const char *after_prefix(const char *text, const char *prefix) {
    while (*prefix && *text == *prefix) text++, prefix++;
    return *prefix ? NULL : text;
}

static uint64_t read_number(const char **text) {
    uint64_t number = 0;
    while (**text >= '0' && **text <= '9') number = 10 * number + (uint64_t)(*(*text)++ - '0');
    return number;
}

// 0 if the kernel does not say. It makes only system calls that the loader has just made.
static uint64_t count_seccomp_filters(void) {
    static char status[16 << 10];
    long file = SYSTEM(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    SYSTEM(SYS_read, file, status, sizeof status - 1);
    SYSTEM(SYS_close, file);
    for (const char *next = status; *next; next++) {
        const char *value = after_prefix(next, "\nSeccomp_filters:\t");
        if (value) return read_number(&value);
    }
    return 0;
}

// For a process that gets no probes. A sanitizer ends the program unless its library is the first one with a name.
static void drop_own_name(void) {
    for (struct link_map *map = debug->r_map; map; map = map->l_next) {
        if (map->l_ld == _DYNAMIC) map->l_name[0] = 0;
    }
}

static void call_server(const char *setting) {
    // A filter that whyslow does not have may kill the process for any system call of ours.
    if (count_seccomp_filters() > read_number(&setting) || *setting++ != ':') return;
    // An abstract address starts with a zero.
    size_t length = 1;
    while (*setting && length < sizeof server.sun_path) server.sun_path[length++] = *setting++;
    server_bytes = offsetof(struct sockaddr_un, sun_path) + length;
    update_modules();
}

static void start_with(char **environment) {
    const char *setting = NULL;
    while (!setting && *environment) setting = after_prefix(*environment++, VARIABLE "=");
    if (setting) call_server(setting);
}

void start_without_loader(char **environment, uintptr_t bias, uintptr_t entry) {
    static struct link_map program;
    static struct r_debug list;
    program.l_addr = bias;
    program.l_ld = (void *)entry;
    list.r_map = &program;
    debug = &list;
    start_with(environment);
}

// Only glibc has `_r_debug`, and passes these arguments.
__attribute__((constructor)) static void begin(int count, char **arguments, char **environment) {
    (void)count, (void)arguments;
    if (&_r_debug) {
        debug = &_r_debug;
        start_with(environment);
        if (!has_started) drop_own_name();
    }
#ifdef WORKS_WITH_MUSL
    if (!debug && &_dl_debug_addr) {
        debug = _dl_debug_addr;
        start_with(__environ);
    }
#endif
}
