// What loader.c does for a runtime, and what it needs of one.
#pragma once
#include "system.h"

#pragma GCC visibility push(hidden)

// The word that the stub of the loader's own hook pushes. src/stubs.rs must agree.
enum { LOADER = 1 << 29 };

struct module {
    uintptr_t bias, dynamic, stubs, stub_bytes;
    // What holds its code. Until whyslow says, that is all below its dynamic section, as linkers lay modules out.
    uintptr_t start, bytes;
    // Whatever whyslow has to tell the runtime about it, or 0.
    uint64_t note;
    bool is_loaded;
};

// For the runtime to call when the loader's hook is reached.
void update_modules(void);
// For a static program, whose only module holds `entry`.
void start_without_loader(char **environment, uintptr_t bias, uintptr_t entry);
// It takes no lock. While another thread unloads a module it may miss one.
const struct module *module_at(uintptr_t address);

// `shared` is the memory that whyslow reads. Returns whether the process may be patched.
bool start_runtime(void *shared);
// After the start.
void modules_changed(bool has_new_ones);
// Stubs call it.
void enter_hook(void);

#pragma GCC visibility pop
