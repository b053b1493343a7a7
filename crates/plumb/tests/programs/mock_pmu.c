// A library to preload, which stands in for all hardware PMUs. It watches nothing but its own process.
//
// A counter reads the low 16 bits of its config, plus 1000, times 2^20. A sampled event never fires, and is
// refused beyond the precision in MOCK_PRECISION. A trace is the file in MOCK_TRACE, as if written at once.
// With MOCK_OLD_KERNEL it refuses what came with Linux 6.0. Hardware takes only the monotonic clocks.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 4096 };
static struct { int is_counter, is_sampled; uint64_t members; } mocked[MOST];
static struct perf_event_mmap_page *rings[MOST];

static int open_counter(const struct perf_event_attr *attr, int leader) {
    int fd = memfd_create("counter", MFD_CLOEXEC), group = leader < 0 ? fd : leader;
    uint64_t value[] = {((attr->config & 0xffff) + 1000) << 20, (uint64_t)fd}, head[] = {value[0], 1000, 1000};
    mocked[fd].is_counter = 1;
    if (attr->read_format & PERF_FORMAT_GROUP) {
        head[0] = ++mocked[group].members;
        if (pwrite(group, value, sizeof value, (off_t)(8 + 16 * head[0])) < 0) return -1;
    }
    return pwrite(group, head, sizeof head, 0) < 0 ? -1 : fd;
}

long syscall(long number, ...) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall"), words[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) words[i] = va_arg(list, long);
    va_end(list);
    const struct perf_event_attr *attr = (void *)words[0];
    if (number == SYS_perf_event_open && getenv("MOCK_OLD_KERNEL") && attr->read_format & PERF_FORMAT_LOST) return errno = EINVAL, -1;
    if (number != SYS_perf_event_open || (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY))
        return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    if (attr->use_clockid && attr->clockid != CLOCK_MONOTONIC && attr->clockid != CLOCK_MONOTONIC_RAW) return errno = EINVAL, -1;
    const char *precision = getenv("MOCK_PRECISION");
    if (precision && attr->precise_ip > atoi(precision)) return errno = EOPNOTSUPP, -1;
    if (!attr->sample_period && !attr->precise_ip) return open_counter(attr, (int)words[3]);
    struct perf_event_attr idle = {.type = PERF_TYPE_SOFTWARE, .size = sizeof idle, .config = PERF_COUNT_SW_DUMMY};
    idle.exclude_kernel = 1, idle.use_clockid = attr->use_clockid, idle.clockid = attr->clockid;
    long fd = real(number, &idle, (int)words[1] < 0 ? 0 : words[1], words[2], -1, PERF_FLAG_FD_CLOEXEC);
    if (fd >= 0) mocked[fd].is_sampled = 1;
    return fd;
}

int ioctl(int fd, unsigned long request, void *argument) {
    int (*real)(int, unsigned long, void *) = dlsym(RTLD_NEXT, "ioctl");
    if (fd < 0 || fd >= MOST || !mocked[fd].is_counter) return real(fd, request, argument);
    if (request == PERF_EVENT_IOC_ID) *(uint64_t *)argument = (uint64_t)fd;
    return 0;
}

int close(int fd) {
    if (fd >= 0 && fd < MOST) mocked[fd].is_counter = mocked[fd].is_sampled = 0, mocked[fd].members = 0;
    return ((int (*)(int))dlsym(RTLD_NEXT, "close"))(fd);
}

void *mmap64(void *start, size_t len, int rights, int flags, int fd, off64_t offset) {
    if (fd < 0 || fd >= MOST || !mocked[fd].is_sampled || !offset) {
        void *mapped = mmap(start, len, rights, flags, fd, offset);
        if (fd >= 0 && fd < MOST && mapped != MAP_FAILED && flags & MAP_SHARED && rights & PROT_WRITE) rings[fd] = mapped;
        return mapped;
    }
    void *trace = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ssize_t filled = getenv("MOCK_TRACE") ? read(open(getenv("MOCK_TRACE"), O_RDONLY), trace, len) : 0;
    for (int i = 0; i < MOST && filled > 0; i++)
        if (rings[i] && rings[i]->aux_size && !rings[i]->aux_head) rings[i]->aux_head = (uint64_t)filled, filled = 0;
    return trace;
}
