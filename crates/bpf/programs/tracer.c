// The programs of the eBPF engine. docs/bpf.md says how they work together.
#include "capture.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

// The kernel skips a program on a CPU where another thread was preempted inside it. So a program
// that can be preempted has spares, which run after it and do its work if it is still undone.
#define COPY(tracepoint, index) \
    SECTION("tp_btf/" #tracepoint) int tracepoint##_##index(u64 *arguments) { \
        on_##tracepoint(arguments, index); \
        return 0; \
    }
#define THREE_COPIES(tracepoint) COPY(tracepoint, 0) COPY(tracepoint, 1) COPY(tracepoint, 2)
#define UNUSED __attribute__((unused))

enum { ENTRY_DRAFTS = 0, EXIT_DRAFTS = 2, EXEC_DRAFTS = 5, BEFORE_EXEC_DRAFT = 8 };

// What to attach to: a thread by its id, a process by the negative of its id, everything by 0.
enum { WANTS_RUNNING = 1, WANTS_COMMAND = 2 };
struct {
    MAP_NUMBER(type, MAP_HASH);
    MAP_NUMBER(map_flags, MAP_ALLOCATES_LATE);
    MAP_NUMBER(max_entries, 1 << 16);
    int *key;
    u32 *value;
} wanted SECTION(".maps");

// A task's id at one level of PID namespaces, or zeros if it is not that deep.
INLINE struct upid id_at(struct task_struct *task, u64 level) {
    struct upid id = {};
    struct pid *pid = 0;
    read_kernel(&pid, sizeof pid, &task->thread_pid);
    if (level <= task->thread_pid->level)
        read_kernel(&id, sizeof id, (char *)&pid->numbers + level * sizeof id);
    return id;
}

// A task's id for plumb, or 0 if plumb cannot see it.
INLINE int visible_id(struct task_struct *task) {
    struct upid id = id_at(task, totals.level);
    return id.ns == totals.namespace ? id.nr : 0;
}

INLINE bool is_on_chosen_cpu(void) {
    if (!settings.has_cpus) return 1;
    u64 cpu = current_cpu();
    OPAQUE(cpu);
    return chosen_cpus[cpu / 8 % sizeof chosen_cpus] >> cpu % 8 & 1;
}

// Notes the call that a thread is in, and returns whether it is to be reported.
INLINE bool note_call(struct thread *thread, struct task_struct *task, u32 number) {
    bool is_compat = is_compat_call(task);
    u64 call = least(number, NUMBERS - 1) + (is_compat ? NUMBERS : 0);
    OPAQUE(call);
    if (call >= 2 * NUMBERS || (thread->phase == HELD && !calls[call].is_exec)) return 0;
    thread->phase = IN_CALL;
    thread->call = call;
    thread->is_compat = is_compat;
    thread->is_incomplete = thread->was_entry_lost = thread->has_execed = 0;
    thread->is_reported = calls[call].is_reported && is_on_chosen_cpu();
    if (!thread->is_reported) return 0;
    read_arguments(thread->registers, user_registers(task), is_compat);
    return 1;
}

VERIFIED_ONCE int report_entry(struct thread *thread, struct draft *draft, int number) {
    struct task_struct *task = current_task();
    if (!thread || !draft || !note_call(thread, task, number)) return 0;
    begin(draft, thread, task);
    copy_regions(draft, thread, 0);
    u64 used = draft->used;
    OPAQUE(used);
    if (used > FULL) return 0;
    __builtin_memcpy((u64 *)&draft->body[used], thread->registers, sizeof thread->registers);
    draft->used = used + sizeof thread->registers;
    u16 flags = thread->is_compat * IS_COMPAT | draft->is_incomplete * IS_INCOMPLETE;
    if (finish(draft, thread, ENTER, flags, (s64)number)) {
        thread->is_incomplete = draft->is_incomplete;
    } else {
        thread->was_entry_lost = 1;
        count_loss(thread);
    }
    return 0;
}

// A program cannot fault a page in, but by now the call itself has.
VERIFIED_ONCE int retry_entry(struct thread *thread, struct draft *draft) {
    if (!thread || !draft) return 0;
    begin(draft, thread, current_task());
    copy_regions(draft, thread, 0);
    if (finish(draft, thread, RETRY, 0, 0)) thread->is_incomplete = 0;
    return 0;
}

VERIFIED_ONCE int report_exit(struct thread *thread, struct draft *draft, s64 result) {
    if (!thread || !draft) return 0;
    struct task_struct *task = current_task();
    if (thread->is_compat) result = (int)result;
    begin(draft, thread, task);
    draft->result = result;
    u64 error = -result;
    bool is_interrupted = error == EINTR || (error >= FIRST_RESTART && error <= LAST_RESTART);
    if (!error || error > MAX_ERRNO || is_interrupted) copy_regions(draft, thread, 1);
    bool is_dying = task->pending.signal.sig[0] >> (SIGKILL - 1) & 1;
    if (!finish(draft, thread, EXIT, is_dying * IS_DYING, result)) count_loss(thread);
    return 0;
}

INLINE void on_sys_enter(u64 *arguments, u32 rank) {
    struct task_struct *task = current_task();
    struct thread *thread = traced(task);
    if (!thread) return;
    if (thread->phase == IN_CALL) {
        if (rank) return;
        // Every copy missed the last call's exit.
        if (thread->is_reported) count_loss(thread);
    }
    if (thread->phase != HELD) send_name_if_new(thread, task);
    u32 slot = ENTRY_DRAFTS + rank;
    report_entry(thread, map_lookup(&drafts, &slot), arguments[1]);
}
COPY(sys_enter, 0)
COPY(sys_enter, 1)

INLINE void on_sys_exit(u64 *arguments, u32 rank) {
    struct task_struct *task = current_task();
    struct thread *thread = traced(task);
    if (!thread || thread->phase == HELD || (rank && thread->phase == BETWEEN_CALLS)) return;
    u32 slot = EXIT_DRAFTS + rank;
    struct draft *draft = map_lookup(&drafts, &slot);
    if (thread->phase == BETWEEN_CALLS) {
        // seccomp refused the call before its entry's tracepoint, or every copy missed that. The
        // registers still tell of it, unless it was a return from a signal's handler.
        int number = call_number(user_registers(task));
        if (number >= 0)
            report_entry(thread, draft, number);
        else
            count_loss(thread);
    }
    bool is_reported = thread->phase == IN_CALL && thread->is_reported;
    thread->phase = BETWEEN_CALLS;
    if (is_reported && thread->is_incomplete) retry_entry(thread, draft);
    send_name_if_new(thread, task);
    if (!is_reported) return;
    if (thread->was_entry_lost)
        count_loss(thread);
    else
        report_exit(thread, draft, arguments[1]);
}
THREE_COPIES(sys_exit)

// The last moment of the old program's memory, from Linux 6.10 on.
INLINE void on_sched_prepare_exec(u64 *arguments UNUSED, u32 rank UNUSED) {
    struct thread *thread = traced(current_task());
    u32 slot = BEFORE_EXEC_DRAFT;
    if (thread && thread->is_incomplete) retry_entry(thread, map_lookup(&drafts, &slot));
}
COPY(sched_prepare_exec, 0)

INLINE void on_sched_process_exec(u64 *arguments, u32 rank) {
    struct task_struct *task = current_task();
    struct linux_binprm *program = (void *)arguments[2];
    struct thread *thread = traced(task);
    u32 slot = EXEC_DRAFTS + rank;
    struct draft *draft = map_lookup(&drafts, &slot);
    if (!thread || !draft) return;
    if (thread->phase == HELD || thread->phase == BETWEEN_CALLS) {
        // Every copy missed the call's entry, and its registers are gone.
        count_loss(thread);
        thread->phase = UNKNOWN;
        thread->is_incomplete = 0;
    } else if (thread->has_execed) {
        return;
    }
    thread->has_execed = 1;
    if (thread->tid == thread->pid && !thread->is_incomplete) return;
    begin(draft, thread, task);
    thread->tid = thread->pid;
    draft->is_dropped = 0;
    u16 flags = 0;
    if (thread->is_incomplete) {
        // The first piece is the file's name, and the others are the new program's arguments.
        struct piece *piece = (void *)draft->body;
        long len = read_kernel_string(piece + 1, PAGE, program->filename);
        *piece = (struct piece){0, len > 0 ? len : 0};
        draft->used = sizeof *piece + ((piece->len + 7) & ~7);
        if (draft->used > FULL) send_ahead(draft);
        u64 start = task->mm->arg_start;
        copy(draft, start, task->mm->arg_end - start, 0);
        u64 name = 0, interpreter = 0, by_descriptor = 0;
        read_kernel(&name, 8, &program->filename);
        read_kernel(&interpreter, 8, &program->interp);
        read_kernel(&by_descriptor, 8, &program->fdpath);
        flags = (name != interpreter) * IS_INTERPRETED | (by_descriptor != 0) * IS_BY_DESCRIPTOR;
        thread->is_incomplete = 0;
    }
    if (!finish(draft, thread, EXEC, flags, program->envc)) count_loss(thread);
}
THREE_COPIES(sched_process_exec)

// Starts to trace a task. Its first record is sent before it can send any itself.
INLINE struct thread *attach(struct task_struct *task, int tid, int pid, u32 how) {
    if (!tid || pid == (int)totals.own_pid) return 0;
    if (task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING)) return 0;
    struct thread *thread = task_storage(&threads, task, 0, STORAGE_CREATE);
    if (!thread || thread->tid) return 0;
    struct {
        struct header header;
        u64 name[2], registers[REGISTERS];
    } record = {.header.kind = ATTACHED};
    thread->pid = pid;
    int number = call_number(user_registers(task));
    if (how == WANTS_COMMAND) {
        thread->phase = HELD;
        record.header.flags = IS_COMMAND;
    } else if (how == WANTS_RUNNING && task->__state & TASK_ASLEEP && number >= 0 &&
               // Nothing tells on which CPU that call started.
               !settings.has_cpus && note_call(thread, task, number)) {
        record.header.flags = IS_IN_CALL | thread->is_compat * IS_COMPAT;
        record.header.value = number;
        __builtin_memcpy(record.registers, thread->registers, sizeof record.registers);
    }
    describe(&record.header, thread, task);
    record.header.tid = tid;
    thread->left_cpu_at = task->__state ? monotonic_time() : 0;
    read_kernel_string(record.name, sizeof record.name, task->comm);
    thread->name[0] = record.name[0];
    thread->name[1] = record.name[1];
    if (ring_output(&ring, &record, sizeof record, RING_NO_WAKEUP)) {
        thread->was_entry_lost = 1;
        thread->name[0] = 0;
        count_loss(thread);
    }
    thread->tid = tid;
    return thread;
}

INLINE void on_sched_process_fork(u64 *arguments, u32 rank) {
    struct task_struct *child = (void *)arguments[1];
    struct task_struct *parent = current_task();
    // While plumb attaches to a process, it may not have reached this thread of it.
    bool is_followed = settings.follows && (traced(parent) || traced(parent->group_leader));
    if (!totals.traces_everything && !is_followed) return;
    attach(child, visible_id(child), visible_id(child->group_leader), 0);
    // There was no memory to trace it with.
    if (!rank && is_followed && !traced(child)) __sync_fetch_and_add(&totals.lost, 1);
}
THREE_COPIES(sched_process_fork)

INLINE void on_sched_process_exit(u64 *arguments UNUSED, u32 rank UNUSED) {
    struct task_struct *task = current_task();
    struct signal_struct *process = task->signal;
    struct thread *thread = traced(task);
    if (thread) {
        if (thread->phase == GONE) return;
        thread->phase = GONE;
    } else {
        // An untraced thread can still be the one that settles its leader's status.
        thread = process->live.counter ? 0 : traced(task->group_leader);
        if (!thread || thread->phase != GONE) return;
    }
    bool is_last = !process->live.counter;
    struct header header = {.kind = ENDED};
    describe(&header, thread, task);
    u64 exec_task = 0;
    read_kernel(&exec_task, 8, &process->group_exec_task);
    header.flags = is_last * IS_LAST | (exec_task != 0) * IS_REPLACED;
    if (process->flags & SIGNAL_GROUP_EXIT)
        LOAD(header.value, process->group_exit_code);
    else
        LOAD(header.value, task->exit_code);
    send(thread, &header, sizeof header, is_last ? RING_WAKEUP : RING_NO_WAKEUP);
}
THREE_COPIES(sched_process_exit)

struct signal_record {
    struct header header;
    int number, error, code, padding, sender, user;
    u64 rest[3];
};
enum { KERNEL_SIGINFO_SIZE = 48, NO_SIGINFO = 0, KERNEL_SENT = 1 };

// The signals that a thread never takes from its queue: ignored ones, and those that the kernel
// turns into SIGKILL at once.
INLINE void on_signal_generate(u64 *arguments, u32 rank UNUSED) {
    int number = arguments[0], result = arguments[4];
    struct task_struct *task = (void *)arguments[2];
    struct thread *thread = traced(task);
    if (!thread || thread->phase == HELD || number == SIGKILL) return;
    struct signal_record record = {.header.kind = SIGNAL, .number = number};
    bool is_ending = task->signal->flags & SIGNAL_GROUP_EXIT;
    if (result == SIGNAL_WAS_IGNORED && !is_ending)
        record.header.flags = IS_IGNORED;
    else if (result == SIGNAL_WAS_QUEUED && is_ending && task->signal->group_exit_code == number)
        record.header.flags = IS_FATAL;
    else
        return;
    // Read as a number, since the verifier takes it for a pointer that cannot be 0 or 1.
    u64 info = 0;
    read_kernel(&info, 8, &arguments[1]);
    if (info == NO_SIGINFO) {
        record.code = SI_USER;
        record.sender = id_at(current_task()->group_leader, task->thread_pid->level).nr;
        record.user = current_uid_gid();
    } else if (info == KERNEL_SENT) {
        record.code = SI_KERNEL;
    } else {
        read_kernel(&record.number, KERNEL_SIGINFO_SIZE, (void *)info);
    }
    describe(&record.header, thread, task);
    send_about(thread, &record.header, sizeof record);
}
COPY(signal_generate, 0)

INLINE void on_signal_deliver(u64 *arguments, u32 rank UNUSED) {
    struct task_struct *task = current_task();
    struct thread *thread = traced(task);
    if (!thread || thread->phase == HELD || (int)arguments[0] == SIGKILL) return;
    struct signal_record record = {.header.kind = SIGNAL};
    read_kernel(&record.number, KERNEL_SIGINFO_SIZE, (void *)arguments[1]);
    describe(&record.header, thread, task);
    send(thread, &record.header, sizeof record, RING_NO_WAKEUP);
}
COPY(signal_deliver, 0)

INLINE void report_stop(struct thread *thread, struct task_struct *task) {
    struct header header = {.kind = STOPPED, .value = task->jobctl & JOBCTL_STOP_SIGNAL};
    describe(&header, thread, task);
    send_about(thread, &header, sizeof header);
}

INLINE void on_sched_switch(u64 *arguments, u32 rank UNUSED) {
    bool is_preempted = (u8)arguments[0];
    struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    struct thread *thread;
    if (!is_preempted && previous->__state & TASK_STOPPED && (thread = traced(previous)))
        report_stop(thread, previous);
    if (!settings.needs_system_time) return;
    if ((thread = traced(previous))) thread->left_cpu_at = monotonic_time();
    if ((thread = traced(next)) && thread->left_cpu_at) {
        thread->time_off_cpu += monotonic_time() - thread->left_cpu_at;
        thread->left_cpu_at = 0;
    }
}
COPY(sched_switch, 0)

// Runs in plumb, for each task that it can see. It attaches to the wanted ones, and lists all that
// are traced and whose end is still to come.
SECTION("iter/task") int census(struct bpf_iter__task *context) {
    struct task_struct *task = context->task, *plumb = current_task();
    if (!task) return 0;
    if (!totals.namespace) {
        totals.level = plumb->thread_pid->level;
        struct upid own = id_at(plumb->group_leader, totals.level);
        totals.own_pid = own.nr;
        totals.namespace = own.ns;
    }
    struct {
        int tid, pid, is_new;
    } line = {};
    struct thread *thread = traced(task);
    if (!thread) {
        int tid = visible_id(task), pid = visible_id(task->group_leader), process = -pid, all = 0;
        u32 *how = map_lookup(&wanted, &tid);
        if (!how) how = map_lookup(&wanted, &process);
        if (!how && (how = map_lookup(&wanted, &all))) totals.traces_everything = 1;
        if (!how || !(thread = attach(task, tid, pid, *how))) return 0;
        if (task->__state & TASK_STOPPED) report_stop(thread, task);
        line.is_new = 1;
    }
    bool outlasts_its_threads = task->pid == task->tgid && task->signal->live.counter;
    if ((thread->phase == GONE || task->exit_state) && !outlasts_its_threads) return 0;
    line.tid = thread->tid;
    line.pid = thread->pid;
    seq_write(context->meta->seq, &line, sizeof line);
    return 0;
}
