// Does a known number of the things that the eBPF tools count.
// usage: watched opens|flood|connects|naps|calls|outlives|execs [wait]
// With `wait`, it first reads a byte of its input.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile long sink;
static jmp_buf escape;

static void in_child(void (*work)(void)) {
    if (!fork()) work(), _exit(0);
    wait(NULL);
}

static void open_in_child(void) { open("known-child", O_RDONLY); }

static void opens(void) {
    printf("%d\n", open("known-new", O_WRONLY | O_CREAT, 0600));
    open("known-\n\033[2J", O_RDONLY);
    syscall(SYS_openat, AT_FDCWD, 1, O_RDONLY);
    in_child(open_in_child);
}

// More than the ring holds.
static void flood(void) {
    static char path[4000] = "known-";
    memset(path + 6, 'x', sizeof path - 7);
    for (int i = 0; i < 5000; i++) open(path, O_RDONLY);
}

// Only to its own listeners, whose port it prints.
static void connects(void) {
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t len = sizeof four;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert(!bind(listener, (void *)&four, len) && !listen(listener, 8));
    getsockname(listener, (void *)&four, &len);
    printf("%d\n", ntohs(four.sin_port));
    for (int i = 0; i < 2; i++) assert(!connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&four, len));

    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    len = sizeof six;
    listener = socket(AF_INET6, SOCK_STREAM, 0);
    if (bind(listener, (void *)&six, len) || listen(listener, 8)) return;
    getsockname(listener, (void *)&six, &len);
    printf("%d\n", ntohs(six.sin6_port));
    assert(!connect(socket(AF_INET6, SOCK_STREAM, 0), (void *)&six, len));
    six.sin6_port = four.sin_port;
    inet_pton(AF_INET6, "::ffff:127.0.0.1", &six.sin6_addr);
    assert(!connect(socket(AF_INET6, SOCK_STREAM, 0), (void *)&six, len));
}

KEPT void nap(void) { sink += usleep(5000); }

// Prints how often it has left its CPU.
static void naps(void) {
    for (int i = 0; i < 20; i++) nap();
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_nvcsw + usage.ru_nivcsw);
}

KEPT void known_leaf(void) { sink++; }
KEPT void known_tail(void) { known_leaf(); }
KEPT void known_nested(int depth) {
    if (depth > 1) known_nested(depth - 1);
    sink++;
}
KEPT void known_jumper(int jumps) {
    if (jumps) longjmp(escape, 1);
}

static void *call_leaf(void *unused) {
    for (int i = 0; i < 100; i++) known_leaf(), syscall(SYS_getppid);
    return unused;
}

static void call_in_child(void) { call_leaf(NULL); }

static void calls(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, call_leaf, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 7; i++) known_tail();
    known_nested(200);
    if (!setjmp(escape)) known_jumper(1);
    known_jumper(0);
    in_child(call_in_child);
}

static void *wait_and_call(void *unused) {
    getchar();
    return call_leaf(unused);
}

static void *exec_again(void *program) {
    execl(program, program, "calls", NULL);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t second;
    if (!strcmp(argv[1], "outlives")) {
        pthread_create(&second, NULL, wait_and_call, NULL);
        pthread_exit(NULL);
    }
    if (!strcmp(argv[1], "execs")) {
        pthread_create(&second, NULL, exec_again, argv[0]);
        pause();
    }
    if (argc > 2) getchar();
    if (!strcmp(argv[1], "opens")) opens();
    if (!strcmp(argv[1], "flood")) flood();
    if (!strcmp(argv[1], "connects")) connects();
    if (!strcmp(argv[1], "naps")) naps();
    if (!strcmp(argv[1], "calls")) calls();
    return 0;
}
