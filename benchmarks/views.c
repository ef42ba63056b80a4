// Makes COUNT allocations of random sizes and lifespans, through 4,096 stacks. A tenth are reallocated,
// and the last 200,000 are never freed.

#include <stdlib.h>

#define NOINLINE __attribute__((noipa))

void *live[200000];
long frames;

void descend(unsigned path, int depth, void **slot);
NOINLINE void left(unsigned path, int depth, void **slot) { descend(path, depth, slot); frames++; }
NOINLINE void right(unsigned path, int depth, void **slot) { descend(path, depth, slot); frames++; }

NOINLINE void descend(unsigned path, int depth, void **slot) {
    if (depth > 0) {
        (path & 1 ? left : right)(path >> 1, depth - 1, slot);
    } else {
        free(*slot);
        *slot = malloc(1 + rand() % 500);
        if (rand() % 10 == 0) *slot = realloc(*slot, 1000);
    }
    frames++;
}

int main(int count, char **arguments) {
    for (long made = 0; count > 1 && made < atol(arguments[1]); made++) descend(rand(), 12, &live[rand() % 200000]);
}
