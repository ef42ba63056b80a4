/* A VNC server whose socket for its web page does not listen. It looks readable for ever, and
 * each `accept` fails. */

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static int log_file;

static void log_error(const char *call) {
    char line[80];
    int length = snprintf(line, sizeof line, "%s: %s\n", call, strerror(errno));
    /* Each line replaces the last, so that the example cannot fill a disk. */
    if (pwrite(log_file, line, length, 0) < 0) exit(1);
}

static void check_http(int listener) {
    int client = accept(listener, NULL, NULL);
    if (client < 0) log_error("accept");
    else close(client);
}

int main(void) {
    log_file = open("vnc.log", O_WRONLY | O_CREAT, 0600);
    int http = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(http, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t))) return 1;
    if (getenv("FIXED") && listen(http, 5)) return 1;
    mkfifo("viewers", 0600);
    struct pollfd sources[] = {{.fd = open("viewers", O_RDWR), .events = POLLIN}, {.fd = http, .events = POLLIN}};
    dprintf(STDOUT_FILENO, "ready\n");
    for (char viewer[64]; poll(sources, 2, -1) >= 0;) {
        if (sources[0].revents && read(sources[0].fd, viewer, sizeof viewer) < 0) return 1;
        if (sources[1].revents) check_http(http);
    }
}
