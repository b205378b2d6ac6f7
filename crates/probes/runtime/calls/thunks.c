// A thunk stands between one call site and one function, to see the function return:
//
//     lea  144(%rsp), %rsp     drop what the stub pushed, and the caller's return address
//     call *body
//     push return_address
//     jmp  leave_hook
//
// The real return address is a constant of the thunk, and thunks are never freed. So the program goes on rightly
// however it comes back: twice, on another thread, in a child, or on a stack that was copied. The calls and returns
// stay paired too, which keeps the processor predicting them.
#include "runtime.h"

struct thunk *thunk_table[THUNK_BUCKETS];
static uint64_t thunk_count;

bool start_thunks(void) {
    return SYSTEM(SYS_mprotect, thunks, sizeof thunks, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

// Two threads may each add the same one, which does no harm.
RARE struct thunk *add_thunk(uintptr_t body, uintptr_t return_address) {
    static const uint8_t CODE[] = {
        0x48, 0x8d, 0xa4, 0x24, 144, 0, 0, 0, 0xff, 0x15, 18, 0, 0, 0, 0xff, 0x35, 20, 0, 0, 0, 0xe9,
    };
    uint64_t index = __atomic_fetch_add(&thunk_count, 1, __ATOMIC_RELAXED);
    if (index >= THUNKS) {
        report_trouble(OUT_OF_THUNKS);
        return NULL;
    }
    struct thunk *thunk = &thunks[index], **bucket = thunk_bucket(body, return_address);
    int32_t to_hook = (int32_t)((uintptr_t)leave_hook - (uintptr_t)&thunk->code[sizeof CODE + sizeof to_hook]);
    __builtin_memcpy(thunk->code, CODE, sizeof CODE);
    __builtin_memcpy(&thunk->code[sizeof CODE], &to_hook, sizeof to_hook);
    thunk->body = body;
    thunk->return_address = return_address;
    thunk->next = __atomic_load_n(bucket, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(bucket, &thunk->next, thunk, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    return thunk;
}
