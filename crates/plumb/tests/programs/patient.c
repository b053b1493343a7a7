// Works a little, calls libc and sleeps, without end. It counts its rounds in the file `rounds`,
// and at SIGUSR1 becomes a new copy of itself.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t is_to_exec;

static void note(int number) { is_to_exec = number; }

__attribute__((noinline, noclone)) void work(void) {
    for (volatile int turn = 0; turn < 200000; turn++) {}
}

int main(int count, char **words) {
    signal(SIGUSR1, note);
    int file = open("rounds", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    for (long round = 0; !is_to_exec; round++) {
        char text[32];
        if (pwrite(file, text, snprintf(text, sizeof text, "%d %20ld\n", count, round), 0) < 0) return 1;
        work();
        usleep(2000);
    }
    return execl(words[0], words[0], "again", NULL);
}
