/* Computes below 30 frames, and prints the seconds that it took. */
#include <stdio.h>
#include <time.h>

static volatile unsigned long sum;

__attribute__((noinline)) static void descend(int depth) {
    if (depth) descend(depth - 1);
    else for (unsigned long step = 0, value = 1; step < 500000000; step++) sum = value = value * 31 + step;
    sum++;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
    double start = now();
    descend(30);
    printf("%f\n", now() - start);
}
