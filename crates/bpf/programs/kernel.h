// The little of the kernel that the programs use. The loader finds each field's true offset.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;
typedef _Bool bool;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
// The verifier checks such a function once, whatever calls it. It must test its pointers.
#define VERIFIED_ONCE __attribute__((noinline))
// Keeps the compiler from using another copy of a value than the one whose bounds were tested.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
#define MAP_NUMBER(name, value) int(*name)[value]

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PER_CPU_ARRAY = 6, MAP_RING = 27, MAP_TASK_STORAGE = 29 };
enum { MAP_ALLOCATES_LATE = 1, STORAGE_CREATE = 1, ANY_KEY = 0, NEW_KEY = 1 };
enum { RING_NO_WAKEUP = 1, RING_WAKEUP = 2, RING_UNREAD_BYTES = 0 };

enum { TASK_ASLEEP = 1 | 2, TASK_STOPPED = 4 };
enum { PF_EXITING = 4, PF_IO_WORKER = 0x10, PF_KTHREAD = 0x200000, CLONE_THREAD = 0x10000 };
enum { SIGNAL_GROUP_EXIT = 4, JOBCTL_STOP_SIGNAL = 0xffff };
enum { SIGNAL_WAS_QUEUED = 0, SIGNAL_WAS_IGNORED = 1 };
enum { SIGKILL = 9, SI_USER = 0, SI_KERNEL = 0x80 };
enum { EINTR = 4, FIRST_RESTART = 512, LAST_RESTART = 516, MAX_ERRNO = 4095 };

struct upid {
    int nr;
    u64 ns;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
#ifdef FOR_x86_64
struct pt_regs {
    unsigned long bx, cx, dx, si, di, bp, r8, r9, r10, orig_ax, ip, sp;
};
struct thread_info {
    u32 status;
};
#else
struct pt_regs {
    u64 regs[31], sp, pc, orig_x0;
    int syscallno;
};
struct thread_info {
    unsigned long flags;
};
#endif
struct pid {
    unsigned level;
    struct upid numbers[];
};
typedef struct {
    int counter;
} atomic_t;
typedef struct {
    unsigned long sig[1];
} sigset_t;
struct sigpending {
    sigset_t signal;
};
struct signal_struct {
    atomic_t live;
    int group_exit_code;
    struct task_struct *group_exec_task;
    unsigned flags;
};
struct mm_struct {
    unsigned long arg_start, arg_end;
};
struct task_struct {
    struct thread_info thread_info;
    unsigned __state, flags;
    int exit_state, exit_code, pid, tgid;
    unsigned long jobctl;
    char comm[16];
    struct mm_struct *mm;
    struct task_struct *group_leader, *real_parent;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct sigpending pending;
};
struct linux_binprm {
    int envc;
    const char *filename, *interp, *fdpath;
};
struct bpf_iter_meta {
    struct seq_file *seq;
};
struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};
#pragma clang attribute pop

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic_time)(void) = (void *)5;
static u32 (*const current_cpu)(void) = (void *)8;
static u64 (*const current_ids)(void) = (void *)14;
static u64 (*const current_uid_gid)(void) = (void *)15;
static long (*const current_comm)(void *into, u32 size) = (void *)16;
static u64 (*const current_task_address)(void) = (void *)35;
static long (*const read_user)(void *into, u32 size, u64 from) = (void *)112;
static long (*const read_kernel)(void *into, u32 size, const void *from) = (void *)113;
static long (*const read_user_string)(void *into, u32 size, u64 from) = (void *)114;
static long (*const read_kernel_string)(void *into, u32 size, const void *from) = (void *)115;
static long (*const ids_in_namespace)(u64 device, u64 inode, void *into, u32 size) = (void *)120;
static long (*const seq_write)(struct seq_file *file, const void *data, u32 size) = (void *)127;
static long (*const ring_output)(void *ring, const void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const ring_query)(void *ring, u64 what) = (void *)134;
static void *(*const task_storage)(void *map, struct task_struct *, void *, u64) = (void *)156;
static struct task_struct *(*const current_task)(void) = (void *)158;
static u64 (*const attach_cookie)(void *context) = (void *)174;
static struct pt_regs *(*const user_registers)(struct task_struct *task) = (void *)175;
// Calls `step(index, context)` up to `count` times, until it returns 1.
static long (*const repeat)(u32 count, void *step, void *context, u64 flags) = (void *)181;

// Six arguments and the stack pointer, as in `RawCall`.
enum { REGISTERS = 7 };

// Each load is kept apart: the verifier refuses one whose offset depends on a branch.
#define LOAD(into, field) ({ u64 loaded = (field); OPAQUE(loaded); (into) = loaded; })

#ifdef FOR_x86_64
// This is of the call, not the program: `int 0x80` in a 64-bit one counts.
INLINE bool is_compat_call(struct task_struct *task) { return task->thread_info.status & 2; }
INLINE int call_number(struct pt_regs *regs) { return regs->orig_ax; }
INLINE u64 instruction(struct pt_regs *regs) { return regs->ip; }

INLINE void read_arguments(u64 *into, struct pt_regs *regs, bool is_compat) {
    if (is_compat) {
        LOAD(into[0], (u32)regs->bx), LOAD(into[1], (u32)regs->cx), LOAD(into[2], (u32)regs->dx);
        LOAD(into[3], (u32)regs->si), LOAD(into[4], (u32)regs->di), LOAD(into[5], (u32)regs->bp);
    } else {
        LOAD(into[0], regs->di), LOAD(into[1], regs->si), LOAD(into[2], regs->dx);
        LOAD(into[3], regs->r10), LOAD(into[4], regs->r8), LOAD(into[5], regs->r9);
    }
    into[6] = regs->sp;
}
#else
INLINE bool is_compat_call(struct task_struct *task) { return task->thread_info.flags >> 22 & 1; }
INLINE int call_number(struct pt_regs *regs) { return regs->syscallno; }
INLINE u64 instruction(struct pt_regs *regs) { return regs->pc; }

INLINE void read_arguments(u64 *into, struct pt_regs *regs, bool is_compat) {
    u64 mask = is_compat ? 0xffffffff : ~0ull;
    into[0] = regs->orig_x0 & mask, into[1] = regs->regs[1] & mask, into[2] = regs->regs[2] & mask;
    into[3] = regs->regs[3] & mask, into[4] = regs->regs[4] & mask, into[5] = regs->regs[5] & mask;
    if (is_compat)
        LOAD(into[6], (u32)regs->regs[13]);
    else
        LOAD(into[6], regs->sp);
}
#endif
