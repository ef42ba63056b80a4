/* A browser with nothing to do, in which a script's timer keeps the garbage collector busy. */

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CELLS = 2000000 };

static unsigned cells[CELLS];

static void mark_cells(void) {
    for (int cell = 0; cell < CELLS; cell++) cells[cell] ^= 1;
}

static void collect_garbage(void) {
    mark_cells();
}

static void run_script(const char *name, int makes_garbage) {
    (void)name;
    if (makes_garbage) collect_garbage();
}

static void fire_timers(void) {
    run_script("ticker.js", 1);
}

int main(void) {
    mkfifo("pages", 0600);
    struct pollfd pages = {.fd = open("pages", O_RDWR), .events = POLLIN};
    /* The fix: timers rest while no page is shown. */
    int timer = getenv("FIXED") ? -1 : 50;
    dprintf(STDOUT_FILENO, "ready\n");
    for (char page[64];;) {
        if (poll(&pages, 1, timer) == 0) fire_timers();
        else if (read(pages.fd, page, sizeof page) > 0) run_script("page.js", 0);
    }
}
