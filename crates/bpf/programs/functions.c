// The programs of funccount and funclatency. Each probe's cookie says which function it is of, in
// its lower half, and what to do there.
#include "watch.h"

// As `role` in functions.rs.
enum { COUNTS = 1, STARTS = 2, ENDS = 4, UNCOUNTS = 8, IN_KERNEL = 16, IN_GO = 32 };

// Where `struct pt_regs` has some registers. Its start is part of the ABI.
#ifdef FOR_x86_64
enum { STACK_POINTER = 19, GOROUTINE = 1, POPPED_BY_RETURN = 8 };
#else
enum { STACK_POINTER = 31, GOROUTINE = 28, LINK_REGISTER = 30, POPPED_BY_RETURN = 0 };
#endif
// In Go's `runtime.g`.
enum { STACK_TOP_OFFSET = 8 };

// What is the same at a call's start and end, and tells it from the others in progress.
struct call {
    u64 owner, goroutine, frame;
    u32 function, return_address;
};

MAP(calls, MAP_PER_CPU_ARRAY, 4, 8, 1);
MAP(started, MAP_HASH, sizeof(struct call), 8, 1);

INLINE void act(struct call *call, u32 roles) {
    u64 *calls_here = map_lookup(&calls, &call->function);
    if (calls_here && roles & COUNTS) __sync_fetch_and_add(calls_here, 1);
    if (calls_here && roles & UNCOUNTS) __sync_fetch_and_add(calls_here, -1);
    if (roles & STARTS) remember(&started, call, monotonic_time());
    if (!(roles & ENDS)) return;
    u64 now = monotonic_time(), start = take_time(&started, call);
    struct row row = {.number = get(IS_SPLIT) ? call->function : 0};
    if (start) add_to_histogram(&row, start, now);
}

INLINE void identify_user_call(struct call *call, u64 *registers, u32 roles) {
    // Not the thread, as a coroutine can go on in another.
    call->owner = current_ids() >> 32;
    call->frame = registers[STACK_POINTER];
    // A call that an exception left is still in the table, and must not pass for a later one.
#ifdef FOR_x86_64
    read_user(&call->return_address, sizeof call->return_address, call->frame);
#else
    call->return_address = registers[LINK_REGISTER];
#endif
    if (!(roles & IN_GO)) return;
    // Go moves a stack when it grows.
    u64 top = 0;
    call->goroutine = registers[GOROUTINE];
    read_user(&top, sizeof top, call->goroutine + STACK_TOP_OFFSET);
    call->frame = top - call->frame;
}

SECTION("kprobe") int at_probe(u64 *registers) {
    if (!is_watched()) return 0;
    u64 cookie = attach_cookie(registers);
    u32 roles = cookie >> 32;
    struct call call = {.function = cookie};
    if (roles & IN_KERNEL) {
        call.owner = current_task_address();
        call.frame = registers[STACK_POINTER] - (roles & ENDS ? POPPED_BY_RETURN : 0);
    } else if (roles & (STARTS | ENDS)) {
        identify_user_call(&call, registers, roles);
    }
    act(&call, roles);
    return 0;
}

// It is loaded as fexit too. Both get the same place on the trampoline's stack.
SECTION("fentry/any") int at_trampoline(void *arguments) {
    if (!is_watched()) return 0;
    u64 cookie = attach_cookie(arguments);
    struct call call = {.owner = current_task_address(), .frame = (u64)arguments, .function = cookie};
    act(&call, cookie >> 32);
    return 0;
}
