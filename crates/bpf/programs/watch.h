// What the tools' two objects share: whom to watch, and where to sum. Nothing here names a field of
// the kernel's, or is a global variable, so that functions.c can be loaded without any types.
#pragma once
#include "kernel.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

// The loader enlarges the maps that a tool uses.
#define MAP(name, kind, key_bytes, value_bytes, entries) \
    struct { \
        MAP_NUMBER(type, kind); \
        MAP_NUMBER(key_size, key_bytes); \
        MAP_NUMBER(value_size, value_bytes); \
        MAP_NUMBER(max_entries, entries); \
    } name SECTION(".maps")

// As `Cell` in watch.rs.
enum cell {
    PHASE,
    ROOT_KIND,
    ROOT_NAMESPACE_DEVICE,
    ROOT_NAMESPACE,
    OWN_NAMESPACE,
    FOLLOWS_CHILDREN,
    NANOSECONDS_PER_UNIT,
    // There is a histogram for each process, disk or function.
    IS_SPLIT,
    ONLY_FAILURES,
    LOST_TO_RING,
    LOST_TO_TABLES,
    LOST_TASKS,
    CHILDREN_LEFT_OUT,
    REPLACED_FIRST_THREADS,
    CELLS,
};
enum phase { OFF, UNTIL_EXEC, ON };
enum root_kind { MACHINE, PROCESSES, THREADS };

struct row {
    u64 number;
    char name[32];
};
enum { SLOTS = 63 };
struct histogram {
    u64 total_nanoseconds;
    u64 slots[SLOTS];
};

MAP(cells, MAP_ARRAY, 4, 8, CELLS);
// The watched processes or threads, by their ids in the PID namespace that they share.
MAP(roots, MAP_HASH, 4, 1, 1);
// The addresses of the tasks that descend from those.
MAP(followed, MAP_HASH, 8, 8, 1);
MAP(histograms, MAP_HASH, sizeof(struct row), sizeof(struct histogram), 1);
// It stays empty. A histogram is too large for a program's stack.
MAP(new_histogram, MAP_ARRAY, 4, sizeof(struct histogram), 1);

INLINE u64 get(u32 cell) {
    u64 *value = map_lookup(&cells, &cell);
    return value ? *value : 0;
}

INLINE void count(u32 cell) {
    u64 *value = map_lookup(&cells, &cell);
    if (value) __sync_fetch_and_add(value, 1);
}

INLINE bool is_root(u32 tid, u32 pid) {
    u32 id = get(ROOT_KIND) == THREADS ? tid : pid;
    return map_lookup(&roots, &id);
}

INLINE bool is_in_root(void) {
    struct {
        u32 tid, pid;
    } ids;
    return !ids_in_namespace(get(ROOT_NAMESPACE_DEVICE), get(ROOT_NAMESPACE), &ids, sizeof ids) &&
           is_root(ids.tid, ids.pid);
}

// Of the running task.
INLINE bool is_watched(void) {
    if (get(PHASE) != ON) return 0;
    u64 task = current_task_address();
    return get(ROOT_KIND) == MACHINE || is_in_root() || map_lookup(&followed, &task);
}

INLINE void remember(void *table, const void *key, u64 value) {
    if (map_update(table, key, &value, ANY_KEY)) count(LOST_TO_TABLES);
}

// Forgets the time that `table` has for `key`, and returns it, or 0.
INLINE u64 take_time(void *table, const void *key) {
    u64 *found = map_lookup(table, key);
    if (!found) return 0;
    u64 time = *found;
    map_delete(table, key);
    return time;
}

INLINE u64 floor_of_log2(u64 value) {
    u64 log = 0;
#pragma unroll
    for (u32 bits = 32; bits; bits /= 2) {
        // It is `bits` if any higher bit is set. A branch would multiply the verifier's paths.
        u64 shift = -(value >> bits);
        OPAQUE(shift);
        shift = (shift >> 63) * bits;
        value >>= shift;
        log += shift;
    }
    return log;
}

INLINE void add_to_histogram(struct row *row, u64 start, u64 end) {
    struct histogram *histogram = map_lookup(&histograms, row);
    if (!histogram) {
        u32 first = 0;
        struct histogram *empty = map_lookup(&new_histogram, &first);
        if (empty) map_update(&histograms, row, empty, NEW_KEY);
        if (!(histogram = map_lookup(&histograms, row))) return count(LOST_TO_TABLES);
    }
    // Two CPUs' readings of this clock can cross while it is being adjusted.
    u64 nanoseconds = end > start ? end - start : 0;
    u64 slot = floor_of_log2(nanoseconds / get(NANOSECONDS_PER_UNIT));
    OPAQUE(slot);
    if (slot >= SLOTS) return;
    __sync_fetch_and_add(&histogram->slots[slot], 1);
    __sync_fetch_and_add(&histogram->total_nanoseconds, nanoseconds);
}

// It has two jobs, as a second program on a tracepoint costs each run a grace period.
SECTION("raw_tp") int note_exec(u64 *arguments) {
    u32 cell = PHASE, former_tid = arguments[1];
    if (former_tid != (u32)current_ids() && is_watched()) count(REPLACED_FIRST_THREADS);
    u64 *phase = map_lookup(&cells, &cell);
    // Until a command's first exec, what runs in its process is plumb.
    if (phase && *phase == UNTIL_EXEC && is_in_root()) *phase = ON;
    return 0;
}

SECTION("raw_tp") int follow_task(u64 *arguments) {
    u64 child = arguments[0], flags = arguments[1], unused = 0;
    if (!is_watched())
        // In case the end of the last task at this address was missed.
        map_delete(&followed, &child);
    else if (get(FOLLOWS_CHILDREN)) {
        if (map_update(&followed, &child, &unused, ANY_KEY)) count(LOST_TASKS);
    } else if (!(flags & CLONE_THREAD))
        count(CHILDREN_LEFT_OUT);
    return 0;
}

SECTION("raw_tp") int forget_task(u64 *arguments) {
    u64 task = arguments[0];
    map_delete(&followed, &task);
    return 0;
}
