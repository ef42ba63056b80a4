// Usage: scale blocks|stacks|threads|children COUNT
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void **kept;
static pthread_barrier_t all_started;

static void keep(void) {
    void **block = malloc(24);
    *block = kept;
    kept = block;
}

// Each binary digit of `path` is a frame, from one of two calls.
static void descend(long path) {
    if (path == 1) keep();
    else if (path % 2) descend(path / 2);
    else descend(path / 2);
}

static void *work(void *unused) {
    for (int done = 0; done < 1000; done++) free(malloc(done));
    pthread_barrier_wait(&all_started);
    return malloc(100);
}

int main(int count, char **words) {
    if (count != 3) return 2;
    long size = atol(words[2]);
    if (!strcmp(words[1], "blocks")) {
        for (long at = 0; at < size; at++) keep();
    } else if (!strcmp(words[1], "stacks")) {
        for (long at = 0; at < size; at++) descend((size < 1 << 20 ? 1 << 20 : 1 << 24) | at);
    } else if (!strcmp(words[1], "threads")) {
        pthread_t *threads = calloc(size, sizeof *threads);
        pthread_barrier_init(&all_started, NULL, size);
        for (long at = 0; at < size; at++)
            if (pthread_create(&threads[at], NULL, work, NULL)) return 1;
        for (long at = 0; at < size; at++) pthread_join(threads[at], NULL);
    } else {
        // They all live until the pipe closes.
        int ends[2];
        if (pipe(ends)) return 1;
        for (long at = 0; at < size; at++) {
            if (fork()) continue;
            keep();
            close(ends[1]);
            exit(read(ends[0], &count, 1));
        }
        close(ends[1]);
        while (wait(NULL) > 0) {}
    }
}
