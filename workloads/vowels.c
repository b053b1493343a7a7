// Prints the number of vowels in each of 20,000 made-up lines. docs/tutorial.md makes it faster.
#include <stdio.h>
#include <string.h>

static char line[2001];

__attribute__((noinline)) void count_vowels(const char *text, int *count) {
    for (size_t at = 0; at < strlen(text); at++) {
        if (1 << (text[at] - 'a') & 0x104111) ++*count;
    }
}

int main(void) {
    for (size_t at = 0; at < sizeof line - 1; at++) line[at] = 'a' + at % 26;
    for (int number = 0; number < 20000; number++) {
        int count = 0;
        line[number % 2000] = 'a' + number % 23;
        count_vowels(line, &count);
        printf("%d\n", count);
        fflush(stdout);
    }
}
