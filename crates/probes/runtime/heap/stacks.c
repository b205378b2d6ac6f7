// Finds the call stack of an allocation, by rules that whyslow has worked out for each module.
//
// One allocation's stack mostly ends as the last one's did. So a walk stops at the first frame that the last stack has at
// the same address, provided that all the return addresses above it are still the same. Those loads do not depend on
// each other, and cost about a cycle each.
#include <errno.h>

#include "runtime.h"

// A stack that was cut is built on only if this many of its frames remain.
enum { FEWEST_OF_A_CUT_STACK = DEEPEST / 2, LARGEST_FRAME = 32 << 20 };

HOT uint64_t hash(uint64_t number) { return number * 0x9e3779b97f4a7c15; }
HOT struct node *node_at(uint32_t number) { return &ledger->nodes[number % NODES]; }

// Two threads may add one at once. The loser's stays in no trie, and counts nothing.
RARE static uint32_t add_node(uint32_t *link, uint32_t caller, uint64_t place) {
    uint64_t number = CUT + __atomic_add_fetch(&ledger->node_count, 1, __ATOMIC_RELAXED);
    if (number >= NODES) return 0;
    *node_at(number) = (struct node){.place = place, .caller = caller};
    uint32_t known = 0;
    return __atomic_compare_exchange_n(link, &known, number, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE) ? number : known;
}

uint32_t child_of(uint32_t caller, uint64_t place) {
    uint32_t *link = &node_at(caller)->children;
    for (uint64_t bits = hash(place), left = 64; left > 0; bits <<= 1, left--) {
        uint32_t number = __atomic_load_n(link, __ATOMIC_ACQUIRE);
        if (UNLIKELY(!number) && !(number = add_node(link, caller, place))) break;
        if (node_at(number)->place == place) return number;
        link = &node_at(number)->siblings[bits >> 63];
    }
    report_trouble(TOO_MANY_STACKS);
    return NO_NODE;
}

// Its place is 0 if the code is in no module.
__attribute__((noinline)) static struct rule look_up(uintptr_t address) {
    const struct module *module = module_at(address - 1);
    if (!module || !module->note) return (struct rule){address, 0, UNKNOWN};
    uint32_t call = (uint32_t)(address - 1 - module->bias);
    uint64_t low = NOTE_FIRST_ROW(module->note), first = low, high = low + NOTE_ROWS(module->note);
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (ledger->rows[middle % ROWS] >> 32 <= call) low = middle + 1; else high = middle;
    }
    uint32_t rule = low > first ? (uint32_t)ledger->rows[(low - 1) % ROWS] : UNKNOWN;
    return (struct rule){address, NOTE_NUMBER(module->note) << 32 | call, rule};
}

// The kernel reads the mask before it looks at what to do with it, and then refuses.
static bool is_mapped(uintptr_t page) { return SYSTEM(SYS_rt_sigprocmask, -1, page, 0, 8) != -EFAULT; }

// Wrong unwind tables must not crash the program.
RARE static bool extend_readable(struct slot *slot, uintptr_t end) {
    while (slot->readable_end < end && is_mapped(slot->readable_end)) slot->readable_end += PAGE_BYTES;
    return end <= slot->readable_end;
}

RARE static void change_stacks(struct slot *slot, uintptr_t sp) {
    uintptr_t start = slot->readable_start, end = slot->readable_end;
    slot->readable_start = (sp - 8) & -PAGE_BYTES;
    slot->readable_end = slot->readable_start + PAGE_BYTES;
    bool has_grown = start - slot->readable_start < 16 * PAGE_BYTES && extend_readable(slot, start);
    if (has_grown) slot->readable_end = end; else slot->depth = 0;
}

// How many of the last stack's outermost frames, of the first `count`, must be left out: all up to one that differs.
HOT uint32_t stale_frames(const struct slot *slot, uint32_t count) {
    while (count > 0 && ((const uintptr_t *)slot->frames[count - 1].sp)[-1] == slot->frames[count - 1].address) count--;
    return count;
}

uint32_t find_stack(struct slot *slot, uintptr_t sp, uintptr_t fp) {
    if (UNLIKELY(slot->module_changes != module_changes)) {
        slot->module_changes = module_changes;
        slot->depth = 0;
        for (struct rule *rule = slot->rules; rule < &slot->rules[RULES]; rule++) rule->address = 0;
    }
    if (UNLIKELY(sp - 8 - slot->readable_start >= slot->readable_end - slot->readable_start)) change_stacks(slot, sp);
    uint32_t kept = slot->depth, count = 0;
    for (;;) {
        uintptr_t address = ((const uintptr_t *)sp)[-1];
        if (is_own_code(address)) return NO_NODE;
        while (kept > 0 && slot->frames[kept - 1].sp < sp) kept--;
        bool is_usable = kept + count <= 2 * DEEPEST && (slot->root == WHOLE || kept + count >= FEWEST_OF_A_CUT_STACK || kept == slot->depth);
        if (kept > 0 && slot->frames[kept - 1].sp == sp && is_usable) {
            uint32_t stale = stale_frames(slot, kept);
            if (!stale) break;
            kept = stale - 1;
        }
        struct rule *rule = &slot->rules[hash(address) >> 52];
        if (UNLIKELY(rule->address != address)) *rule = look_up(address);
        if (rule->place) slot->fresh[count++] = (__typeof__(slot->fresh[0])){sp, address, rule->place};
        uint32_t base = RULE_BASE(rule->rule), saved = RULE_SAVED(rule->rule);
        uintptr_t caller_sp = (base == FRAME_POINTER ? fp : sp) + RULE_OFFSET(rule->rule);
        bool can_step = base >= STACK_POINTER && count < DEEPEST && caller_sp - sp - 8 < LARGEST_FRAME && saved <= caller_sp - sp;
        if (!can_step || (UNLIKELY(caller_sp > slot->readable_end) && !extend_readable(slot, caller_sp))) {
            slot->root = base == OUTERMOST || !address ? WHOLE : CUT;
            kept = 0;
            break;
        }
        if (saved) fp = *(const uintptr_t *)(caller_sp - saved);
        sp = caller_sp;
    }
    uint32_t node = kept ? slot->frames[kept - 1].node : slot->root;
    while (count-- > 0 && (node = child_of(node, slot->fresh[count].place)) != NO_NODE) {
        slot->frames[kept++] = (struct frame){slot->fresh[count].sp, slot->fresh[count].address, node};
    }
    slot->depth = kept;
    return node;
}
