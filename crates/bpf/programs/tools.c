// The programs of the tools that read the kernel's structures. docs/bpf-tools.md says how they work.
#include "watch.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
    unsigned inum;
};
struct pid_namespace {
    struct ns_common ns;
};
struct in6_addr {};
struct sock_common {
    u32 skc_daddr, skc_rcv_saddr;
    u16 skc_dport, skc_family;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};
struct sock {
    u16 sk_protocol;
};
struct gendisk {
    char disk_name[32];
};
struct request_queue {
    struct gendisk *disk;
};
struct request {
    struct request_queue *q;
    unsigned __data_len;
    struct bio *bio;
};
#pragma clang attribute pop

#define READ(pointer, field) ({ \
    __typeof__((pointer)->field) value; \
    read_kernel(&value, sizeof value, &(pointer)->field); \
    value; \
})
#define HAS_FIELD(field) __builtin_preserve_field_info(field, 2)

enum { DEEPEST_NAMESPACE = 32 };
enum { AF_INET = 2, AF_INET6 = 10, IPPROTO_TCP = 6, TCP_SYN_SENT = 2 };
enum { CREAT_FLAGS = 01101 };

// As in events.rs.
enum kind { EXEC, OPEN, CONNECT };
enum { IS_CUT = 1, IS_SCRIPT = 2, IS_UNREAD = 4 };
enum { PATH_BYTES = 4096, ARGUMENT_BYTES = 16384 };
struct event {
    u64 time;
    u32 kind, flags, pid, tid, parent, user;
    char comm[16];
    // The call's result.
    s64 result;
    // The flags of an open, or the port of a connection.
    u64 detail;
    // A path and then any arguments, each with its NUL; or two IPv6 addresses.
    char body[PATH_BYTES + ARGUMENT_BYTES];
};

struct {
    MAP_NUMBER(type, MAP_RING);
    MAP_NUMBER(max_entries, 1);
} ring SECTION(".maps");
// A program does not run twice at once on a CPU, so each has a draft there.
enum { EXEC_DRAFT, CALL_DRAFT, CONNECT_DRAFT, DRAFTS };
MAP(drafts, MAP_PER_CPU_ARRAY, 4, sizeof(struct event), DRAFTS);
// Since when a task has been runnable, or a request with its device.
MAP(started, MAP_HASH, 8, 8, 1);
// The bios that watched tasks submitted, until their requests are issued.
MAP(submitted, MAP_HASH, 8, 8, 1);

// A task's id in a PID namespace, or 0 if it has none there.
INLINE u32 id_in(u64 namespace, struct task_struct *task) {
    struct pid *pid = READ(task, thread_pid);
    u32 deepest = READ(pid, level);
#pragma nounroll
    for (u32 level = 0; level <= DEEPEST_NAMESPACE && level <= deepest; level++) {
        struct upid id;
        read_kernel(&id, sizeof id, (char *)&pid->numbers + level * sizeof id);
        if (READ((struct pid_namespace *)id.ns, ns.inum) == namespace) return id.nr;
    }
    return 0;
}

INLINE u32 process_in(u64 namespace, struct task_struct *task) {
    return id_in(namespace, READ(task, group_leader));
}

INLINE struct event *begin(u32 draft, enum kind kind) {
    struct event *event = map_lookup(&drafts, &draft);
    if (!event) return 0;
    struct task_struct *task = (void *)current_task_address();
    u64 namespace = get(OWN_NAMESPACE);
    event->time = monotonic_time();
    event->kind = kind;
    event->flags = event->result = event->detail = 0;
    event->pid = process_in(namespace, task);
    event->tid = id_in(namespace, task);
    event->parent = process_in(namespace, READ(task, real_parent));
    event->user = current_uid_gid();
    current_comm(event->comm, sizeof event->comm);
    return event;
}

INLINE void send(struct event *event, u64 body_bytes) {
    OPAQUE(body_bytes);
    if (body_bytes > sizeof event->body) return;
    u64 size = __builtin_offsetof(struct event, body) + body_bytes;
    if (ring_output(&ring, event, size, 0)) count(LOST_TO_RING);
}

SECTION("raw_tp") int report_exec(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    struct linux_binprm *program = (void *)arguments[2];
    struct event *event = is_watched() ? begin(EXEC_DRAFT, EXEC) : 0;
    if (!event) return 0;
    const char *name = READ(program, filename);
    if (name != READ(program, interp)) event->flags |= IS_SCRIPT;
    u64 used = read_kernel_string(event->body, PATH_BYTES, name);
    OPAQUE(used);
    if (used > PATH_BYTES) return 0;
    struct mm_struct *memory = READ(task, mm);
    u64 start = READ(memory, arg_start), len = READ(memory, arg_end) - start;
    OPAQUE(len);
    if (len > ARGUMENT_BYTES) len = ARGUMENT_BYTES, event->flags |= IS_CUT;
    if (read_user(&event->body[used], len, start)) len = 0, event->flags |= IS_CUT;
    send(event, used + len);
    return 0;
}

enum call { OTHER, CALL_OPEN, CALL_CREAT, CALL_OPENAT, CALL_OPENAT2, CALL_EXECVE, CALL_EXECVEAT };

INLINE enum call call_of(int number, bool is_compat) {
#ifdef FOR_x86_64
    if (number == (is_compat ? 5 : 2)) return CALL_OPEN;
    if (number == (is_compat ? 8 : 85)) return CALL_CREAT;
    if (number == (is_compat ? 295 : 257)) return CALL_OPENAT;
    if (number == (is_compat ? 11 : 59)) return CALL_EXECVE;
    if (number == (is_compat ? 358 : 322)) return CALL_EXECVEAT;
#else
    if (is_compat && number == 5) return CALL_OPEN;
    if (is_compat && number == 8) return CALL_CREAT;
    if (number == (is_compat ? 322 : 56)) return CALL_OPENAT;
    if (number == (is_compat ? 11 : 221)) return CALL_EXECVE;
    if (number == (is_compat ? 387 : 281)) return CALL_EXECVEAT;
#endif
    return number == 437 ? CALL_OPENAT2 : OTHER;
}

// At a call's exit its arguments are still in the registers, and it has paged its path in.
INLINE void report_call(enum kind kind, s64 result) {
    struct task_struct *task = current_task();
    struct pt_regs *regs = user_registers(task);
    bool is_compat = is_compat_call(task);
    enum call call = call_of(call_number(regs), is_compat);
    if (call == OTHER || (call >= CALL_EXECVE) != (kind == EXEC)) return;
    if (is_compat) result = (int)result;
    if (result >= 0 && (kind == EXEC || get(ONLY_FAILURES))) return;
    struct event *event = is_watched() ? begin(CALL_DRAFT, kind) : 0;
    if (!event) return;
    u64 values[REGISTERS];
    read_arguments(values, regs, is_compat);
    event->result = result;
    if (call == CALL_OPEN) event->detail = (u32)values[1];
    if (call == CALL_CREAT) event->detail = CREAT_FLAGS;
    if (call == CALL_OPENAT) event->detail = (u32)values[2];
    if (call == CALL_OPENAT2) read_user(&event->detail, sizeof event->detail, values[2]);
    bool has_directory = call == CALL_OPENAT || call == CALL_OPENAT2 || call == CALL_EXECVEAT;
    // The extra byte tells the longest path from a longer one.
    long len = read_user_string(event->body, PATH_BYTES + 1, has_directory ? values[1] : values[0]);
    if (len <= 0) len = 0, event->flags |= IS_UNREAD;
    if (len > PATH_BYTES) event->flags |= IS_CUT;
    send(event, len);
}

SECTION("raw_tp") int report_open(u64 *arguments) {
    report_call(OPEN, arguments[1]);
    return 0;
}

SECTION("raw_tp") int report_bad_exec(u64 *arguments) {
    report_call(EXEC, arguments[1]);
    return 0;
}

// This change of state is made by the thread that connects.
SECTION("raw_tp") int report_connect(u64 *arguments) {
    struct sock *socket = (void *)arguments[0];
    struct sock_common *common = (void *)socket;
    if ((int)arguments[2] != TCP_SYN_SENT || READ(socket, sk_protocol) != IPPROTO_TCP) return 0;
    struct event *event = is_watched() ? begin(CONNECT_DRAFT, CONNECT) : 0;
    if (!event) return 0;
    u32 *source = (u32 *)event->body, *destination = source + 4;
    if (HAS_FIELD(common->skc_v6_daddr) && READ(common, skc_family) == AF_INET6) {
        read_kernel(source, 16, &common->skc_v6_rcv_saddr);
        read_kernel(destination, 16, &common->skc_v6_daddr);
    } else {
        source[0] = source[1] = destination[0] = destination[1] = 0;
        source[2] = destination[2] = __builtin_bswap32(0xffff);
        source[3] = READ(common, skc_rcv_saddr);
        destination[3] = READ(common, skc_daddr);
    }
    event->detail = __builtin_bswap16(READ(common, skc_dport));
    send(event, 32);
    return 0;
}

INLINE void start_wait(struct task_struct *task) {
    bool is_idle = !READ(task, pid);
    if (get(PHASE) != ON || is_idle) return;
    u64 namespace = get(ROOT_NAMESPACE);
    if (get(ROOT_KIND) == MACHINE || map_lookup(&followed, &task) ||
        is_root(id_in(namespace, task), process_in(namespace, task)))
        remember(&started, &task, monotonic_time());
}

SECTION("raw_tp") int note_wakeup(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    // One that was preempted on its way to sleep has been waiting since then.
    if (!map_lookup(&started, &task)) start_wait(task);
    return 0;
}

SECTION("raw_tp") int note_switch(u64 *arguments) {
    bool is_preempted = (u8)arguments[0];
    struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    if (is_preempted || !READ(previous, __state))
        start_wait(previous);
    else
        // It may have been woken while it ran.
        map_delete(&started, &previous);
    u64 start = take_time(&started, &next);
    if (!start || get(PHASE) != ON) return 0;
    struct row row = {};
    if (get(IS_SPLIT)) row.number = process_in(get(OWN_NAMESPACE), next);
    add_to_histogram(&row, start, monotonic_time());
    return 0;
}

// Any task may issue a request. But its first bio became that in the task that submitted it.
SECTION("raw_tp") int note_first_bio(u64 *arguments) {
    u64 bio = arguments[0];
    if (is_watched())
        remember(&submitted, &bio, 0);
    else
        map_delete(&submitted, &bio);
    return 0;
}

SECTION("raw_tp") int note_issue(u64 *arguments) {
    struct request *request = (void *)arguments[0];
    struct bio *bio = READ(request, bio);
    if (get(PHASE) != ON) return 0;
    // A device that is busy gives a request back, and is issued it again.
    if (get(ROOT_KIND) == MACHINE || !map_delete(&submitted, &bio) ||
        map_lookup(&started, &request))
        remember(&started, &request, monotonic_time());
    return 0;
}

SECTION("raw_tp") int note_completion(u64 *arguments) {
    struct request *request = (void *)arguments[0];
    bool is_partial = (u32)arguments[2] < READ(request, __data_len);
    u64 start = is_partial ? 0 : take_time(&started, &request);
    if (!start || get(PHASE) != ON) return 0;
    struct row row = {};
    if (get(IS_SPLIT)) {
        struct request_queue *queue = READ(request, q);
        struct gendisk *disk = READ(queue, disk);
        read_kernel_string(row.name, sizeof row.name, &disk->disk_name);
    }
    add_to_histogram(&row, start, monotonic_time());
    return 0;
}
