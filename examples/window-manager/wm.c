/* A window manager that makes three pixmaps for each window, and frees two. */

#include <X11/Xlib.h>
#include <stdio.h>
#include <stdlib.h>

struct client {
    Window window, frame;
    Pixmap title, button, shadow;
    struct client *next;
};

static Display *display;
static struct client *clients;

static void decorate(struct client *client) {
    unsigned depth = DefaultDepth(display, DefaultScreen(display));
    client->title = XCreatePixmap(display, client->frame, 480, 20, depth);
    client->button = XCreatePixmap(display, client->frame, 16, 16, depth);
    client->shadow = XCreatePixmap(display, client->frame, 64, 64, depth);
}

static void frame(Window window) {
    struct client *client = malloc(sizeof *client);
    if (!client) abort();
    *client = (struct client){.window = window, .next = clients};
    clients = client;
    XSetWindowAttributes attributes = {.event_mask = SubstructureNotifyMask};
    client->frame = XCreateWindow(display, DefaultRootWindow(display), 0, 0, 500, 340, 1, CopyFromParent,
                                  InputOutput, CopyFromParent, CWEventMask, &attributes);
    decorate(client);
    XReparentWindow(display, window, client->frame, 0, 20);
    XMapWindow(display, window);
    XMapWindow(display, client->frame);
}

static void unframe(Window window) {
    struct client **link = &clients;
    while (*link && (*link)->window != window) link = &(*link)->next;
    struct client *client = *link;
    if (!client) return;
    *link = client->next;
    XFreePixmap(display, client->title);
    XFreePixmap(display, client->button);
    // XFreePixmap(display, client->shadow);
    XDestroyWindow(display, client->frame);
    free(client);
}

/* xterm waits for an answer to this. */
static void resize(XConfigureRequestEvent *request) {
    XWindowChanges changes = {.width = request->width, .height = request->height};
    XConfigureWindow(display, request->window, request->value_mask & (CWWidth | CWHeight), &changes);
}

int main(int count, char **words) {
    display = XOpenDisplay(count > 1 ? words[1] : NULL);
    if (!display) {
        fputs("cannot open the display\n", stderr);
        return 1;
    }
    XSelectInput(display, DefaultRootWindow(display), SubstructureRedirectMask | SubstructureNotifyMask);
    XSync(display, False);
    puts("managing");
    fflush(stdout);
    for (;;) {
        XEvent event;
        XNextEvent(display, &event);
        if (event.type == MapRequest) frame(event.xmaprequest.window);
        if (event.type == ConfigureRequest) resize(&event.xconfigurerequest);
        if (event.type == DestroyNotify) unframe(event.xdestroywindow.window);
    }
}
