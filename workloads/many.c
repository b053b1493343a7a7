// Does one thing many times, for the benchmark of scale.
// usage: many calls|children|mappings COUNT
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

// A JIT's function: it counts its argument down to zero.
static const unsigned char count_down[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

static int make_and_call(FILE *map, long number) {
    char *place = (char *)(1L << 40) + number * 8192;
    if (mmap(place, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != place) return 1;
    memcpy(place, count_down, sizeof count_down);
    fprintf(map, "%lx %zx jitted_%ld\n", (unsigned long)place, sizeof count_down, number);
    ((void (*)(long))place)(200000);
    return munmap(place, 4096);
}

int main(int count, char **words) {
    if (count != 3) return 2;
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = strcmp(words[1], "mappings") == 0 ? fopen(path, "wx") : NULL;
    if (map) puts(path);
    for (long number = atol(words[2]); number > 0; number--) {
        if (map) {
            if (make_and_call(map, number)) return 1;
        } else if (strcmp(words[1], "calls") == 0) {
            getppid();
        } else if (fork() == 0) {
            return execl("/bin/true", "true", NULL);
        } else {
            wait(NULL);
        }
    }
}
