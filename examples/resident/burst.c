// Frees 48 MiB that lie below one small block, so glibc cannot give their pages back.
//
//     cc -g burst.c -o burst && cargo heapcheck run -- ./burst

#include <stdlib.h>
#include <string.h>

enum { ROWS = 48 << 10, ROW_BYTES = 1008 };

static char *rows[ROWS];
char *log_line;

static void keep_log_line(void) { log_line = malloc(2000); }

int main(void) {
    for (int row = 0; row < ROWS; row++) rows[row] = memset(malloc(ROW_BYTES), 1, ROW_BYTES);
    keep_log_line();
    for (int row = 0; row < ROWS; row++) free(rows[row]);
}
