// Leaves BLOCKS blocks live, in a hash table with chains, and prints the time at which it is done.
// One entry in a hundred is lost. With a second argument it is killed, and so is not scanned.

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct entry { struct entry *next; char *value; long key; };
struct entry **table;

int main(int count, char **arguments) {
    long entries = atol(arguments[1]) / 2, buckets = entries / 2;
    table = calloc(buckets, sizeof *table);
    for (long key = 0; key < entries; key++) {
        struct entry *volatile entry = calloc(1, sizeof *entry);
        entry->key = key;
        entry->value = calloc(1, 16 + key % 48);
        if (key % 100 != 0) {
            struct entry **bucket = &table[key * 2654435761u % buckets];
            entry->next = *bucket;
            *bucket = entry;
        }
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    printf("%ld.%09ld\n", now.tv_sec, now.tv_nsec);
    fflush(stdout);
    if (count > 2) raise(SIGKILL);
}
