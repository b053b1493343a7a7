// What the programs share with plumb, and how they send a record. src/record.rs and src/plan.rs
// mirror the layouts.
#pragma once
#include "kernel.h"

enum kind {
    ATTACHED, // `value` is the number of the call that it sleeps in; its name and registers
    ENTER,    // `value` is the number; pieces of memory, and then the registers
    EXIT,     // `value` is the result; pieces
    MORE,     // pieces of the thread's next record, which had no room for them
    RETRY,    // pieces that the call's entry could not read
    EXEC,     // under its former id; `value` is the count of variables; pieces
    NAMED,    // the name
    SIGNAL,   // a kernel_siginfo
    STOPPED,  // `value` is the signal
    ENDED,    // `value` is the status
};

enum { IS_COMPAT = 1, IS_INCOMPLETE = 2, IS_COMMAND = 4, IS_IN_CALL = 8 }; // ATTACHED, ENTER
enum { IS_DYING = 1 };                                                     // EXIT
enum { IS_INTERPRETED = 1, IS_BY_DESCRIPTOR = 2 };                         // EXEC
enum { IS_IGNORED = 1, IS_FATAL = 2 };                                     // SIGNAL
enum { IS_LAST = 1, IS_REPLACED = 2 };                                     // ENDED
// MORE records of the same event came before this one.
enum { CONTINUES = 0x100 };

struct header {
    u16 kind, flags;
    // How many of the thread's events were dropped just before this one.
    u32 lost;
    int tid, pid;
    u64 time, system_time, instruction, value;
};

// Its bytes follow, padded to 8.
struct piece {
    u64 address, len;
};

enum shape { ITEMS, STRING, BITS, STRINGS, POINTERS, VECTORS, MESSAGE, MESSAGES, MASK };
enum count { ONE, IN_REGISTER, IN_RESULT, POINTED_TO };

struct capture {
    u8 pointer_register, shape, count, count_register;
    u32 item_size, max_bytes;
};

enum { MAX_CAPTURES = 6, NUMBERS = 513 };

struct call {
    u8 is_reported, is_exec;
    // At the entry, and at the exit.
    u8 counts[2];
    struct capture captures[2][MAX_CAPTURES];
};

const volatile struct settings {
    u32 limit, ring_room, follows;
    u32 needs_time, needs_system_time, needs_instruction, needs_names;
    // Only calls that start on one of `chosen_cpus` are reported.
    u32 has_cpus;
} settings = {};

// A bit for each CPU that a kernel can have.
const volatile u8 chosen_cpus[1024] = {};

const volatile struct call calls[2 * NUMBERS] = {};

struct totals {
    u64 lost;
    // plumb's PID namespace, and its own process there.
    u64 namespace, level, own_pid;
    u64 traces_everything;
} totals = {};

enum phase {
    // It is new, or was running when it was attached to: its next exit has no known entry.
    UNKNOWN,
    // The command, before its first execve.
    HELD,
    IN_CALL,
    BETWEEN_CALLS,
    GONE,
};

struct thread {
    // In plumb's namespace. The thread is traced once `tid` is set.
    int tid, pid;
    u32 lost;
    u16 call;
    u8 phase, is_compat, is_reported, is_incomplete, was_entry_lost, has_execed;
    u64 registers[REGISTERS];
    u64 name[2];
    u64 left_cpu_at, time_off_cpu;
};

struct {
    MAP_NUMBER(type, MAP_TASK_STORAGE);
    MAP_NUMBER(map_flags, MAP_ALLOCATES_LATE);
    int *key;
    struct thread *value;
} threads SECTION(".maps");

struct {
    MAP_NUMBER(type, MAP_RING);
    MAP_NUMBER(max_entries, 1 << 24);
} ring SECTION(".maps");

INLINE struct thread *traced(struct task_struct *task) {
    struct thread *thread = task_storage(&threads, task, 0, 0);
    return thread && thread->tid ? thread : 0;
}

INLINE void describe(struct header *header, struct thread *thread, struct task_struct *task) {
    u64 now = settings.needs_time || settings.needs_system_time ? monotonic_time() : 0;
    header->tid = thread->tid;
    header->pid = thread->pid;
    header->time = settings.needs_time ? now : 0;
    header->system_time = settings.needs_system_time ? now - thread->time_off_cpu : 0;
    header->instruction = settings.needs_instruction ? instruction(user_registers(task)) : 0;
}

INLINE void count_loss(struct thread *thread) {
    __sync_fetch_and_add(&thread->lost, 1);
    __sync_fetch_and_add(&totals.lost, 1);
}

// Sends a record that starts with `header`. Only the thread itself may, as it takes its losses along.
INLINE bool try_send(struct thread *thread, struct header *header, u64 size, u64 wakeup) {
    u32 lost = header->lost = thread->lost;
    if (ring_output(&ring, header, size, wakeup)) return 0;
    if (lost) __sync_fetch_and_add(&thread->lost, -lost);
    return 1;
}

INLINE void send(struct thread *thread, struct header *header, u64 size, u64 wakeup) {
    if (!try_send(thread, header, size, wakeup)) count_loss(thread);
}

// For a record about a thread that may be running elsewhere.
INLINE void send_about(struct thread *thread, struct header *header, u64 size) {
    if (ring_output(&ring, header, size, RING_NO_WAKEUP)) count_loss(thread);
}

INLINE void send_name_if_new(struct thread *thread, struct task_struct *task) {
    if (!settings.needs_names) return;
    struct {
        struct header header;
        u64 name[2];
    } record = {.header.kind = NAMED};
    read_kernel_string(record.name, sizeof record.name, task->comm);
    if (record.name[0] == thread->name[0] && record.name[1] == thread->name[1]) return;
    describe(&record.header, thread, task);
    // If there is no room, the next event tries again.
    if (ring_output(&ring, &record, sizeof record, RING_NO_WAKEUP)) return;
    thread->name[0] = record.name[0];
    thread->name[1] = record.name[1];
}
