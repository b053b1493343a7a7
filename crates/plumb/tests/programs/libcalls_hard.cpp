// Does what hooks on returns could break, and prints `ok` if all of it worked.
// usage: libcalls_hard [wait|sandbox|jump|LIBRARY]; `wait` repeats it until the file `stop` exists.
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(truth) ((truth) ? (void)0 : (fprintf(stderr, "failed: %s\n", #truth), _exit(1)))

static jmp_buf place;
static ucontext_t outer, inner;
static int items[2], destroyed;
static const char *volatile text = "aab";

struct Guard {
    ~Guard() { __atomic_add_fetch(&destroyed, 1, __ATOMIC_SEQ_CST); }
};

static void sort_by(int (*compare)(const void *, const void *)) {
    qsort(items, 2, sizeof *items, compare);
}

extern "C" __attribute__((noinline)) int thrower(int number) {
    if (number > 0) throw number;
    return number;
}

extern "C" __attribute__((noinline)) int tail_caller(int number) { return thrower(number + 1); }

static void exceptions(int number) {
    int caught = 0;
    try {
        Guard guard;
        sort_by([](const void *, const void *) -> int { throw 5; });
    } catch (int five) {
        caught += five;
    }
    try {
        tail_caller(number);
    } catch (int thrown) {
        caught += thrown;
    }
    CHECK(caught == 6 + number);
}

static void jumps() {
    if (!setjmp(place)) sort_by([](const void *, const void *) -> int { longjmp(place, 1); });
    static char stack[1 << 16];
    getcontext(&inner);
    inner.uc_stack = {stack, 0, sizeof stack};
    inner.uc_link = &outer;
    static auto yield = [](const void *, const void *) { return swapcontext(&inner, &outer); };
    makecontext(&inner, [] { sort_by(yield); }, 0);
    CHECK(swapcontext(&outer, &inner) == 0 && swapcontext(&outer, &inner) == 0);
}

static void children() {
    int status;
    if (vfork() == 0) _exit(execl("/bin/true", "true", nullptr));
    CHECK(wait(&status) > 0 && status == 0);
    if (fork() == 0) _exit(atoi("7"));
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 7);
}

static void *work(void *) {
    Guard guard;
    for (int i = 0; i < 2000; i++) CHECK(strspn(text, "a") == 2);
    pthread_exit(nullptr);
}

static void threads_under_signals() {
    struct sigaction action = {};
    action.sa_handler = [](int) { CHECK(strcspn(text, "b") == 2); };
    action.sa_flags = SA_RESTART;
    sigaction(SIGPROF, &action, nullptr);
    itimerval timer = {{0, 1000}, {0, 1000}}, off = {};
    setitimer(ITIMER_PROF, &timer, nullptr);
    pthread_t threads[4];
    int before = destroyed;
    for (auto &thread : threads) pthread_create(&thread, nullptr, work, nullptr);
    for (auto &thread : threads) pthread_join(thread, nullptr);
    setitimer(ITIMER_PROF, &off, nullptr);
    CHECK(destroyed == before + 4);
}

// Many of these jumps leave a hook half way.
static void jump_out_of_handlers() {
    static sigjmp_buf back;
    static volatile int jumps;
    signal(SIGALRM, [](int) { siglongjmp(back, 1); });
    if (sigsetjmp(back, 1)) jumps = jumps + 1;
    if (jumps == 6000) return;
    ualarm(50, 0);
    for (;;) CHECK(strspn(text, "a") == 2);
}

// Each system call raises SIGSYS, so each hook is left at its first, with a slot half written.
// The calls after that find no slot, and make no system call.
static void spoil_every_slot() {
    static sigjmp_buf back;
    static volatile char selector;
    static volatile int finished;
    signal(SIGSYS, [](int) { selector = SYSCALL_DISPATCH_FILTER_ALLOW, siglongjmp(back, 1); });
    if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &selector)) exit(77);
    sigsetjmp(back, 1);
    selector = SYSCALL_DISPATCH_FILTER_BLOCK;
    for (; finished < 100; finished = finished + 1) CHECK(strspn(text, "a") == 2);
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
}

static void forbid_gettid() {
    sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_gettid, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    sock_fprog filter = {4, code};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, 2, &filter));
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    do {
        exceptions(argc);
        jumps();
        children();
        threads_under_signals();
    } while (!strcmp(mode, "wait") && access("stop", F_OK));
    if (!strcmp(mode, "sandbox")) forbid_gettid();
    if (!strcmp(mode, "jump")) jump_out_of_handlers();
    if (!strcmp(mode, "spoil")) spoil_every_slot();
#ifndef STATIC
    for (int round = 0; round < 2 && *mode == '.'; round++) {
        void *library = dlopen(mode, RTLD_LAZY);
        CHECK(((int (*)())dlsym(library, "use_all"))() == 43 && !dlclose(library));
        CHECK(dlsym(RTLD_NEXT, "strspn") && dlsym(RTLD_DEFAULT, "atoi") == (void *)atoi);
    }
#endif
    puts("ok");
}
