/* Marks resources as acquired and released, and names who is acting, for `cargo heapcheck`.
 *
 * There is nothing to link (before glibc 2.34, -ldl), and without the command every call does nothing.
 *
 *     heapcheck_owner client = heapcheck_owner_comes("client 14");
 *     heapcheck_scope before = heapcheck_enter(client, "CreatePixmap");
 *     heapcheck_acquired("pixmap", id);
 *     heapcheck_leave(before);
 *     heapcheck_owner_goes(client);
 *
 * Licensed under MIT or Apache-2.0. */

#ifndef HEAPCHECK_H
#define HEAPCHECK_H

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef uint32_t heapcheck_owner;
typedef uint64_t heapcheck_scope;

/* Version 1 of the tracer's interface. Its layout never changes. */
struct heapcheck_tracer {
    void (*acquired)(const char *, size_t, uint64_t);
    void (*released)(const char *, size_t, uint64_t);
    heapcheck_owner (*owner_comes)(const char *, size_t);
    void (*owner_goes)(heapcheck_owner);
    heapcheck_scope (*enter)(heapcheck_owner, const char *, size_t);
    void (*restore)(heapcheck_scope);
};

static inline const struct heapcheck_tracer *heapcheck_find_tracer(void) {
    static const struct heapcheck_tracer *found;
    static int is_known;
    if (!__atomic_load_n(&is_known, __ATOMIC_ACQUIRE)) {
        const struct heapcheck_tracer *(*entry)(uint32_t);
        void *symbol = dlsym((void *)0, "heapcheck_owners_interface");
        memcpy(&entry, &symbol, sizeof entry);
        if (entry) __atomic_store_n(&found, entry(1), __ATOMIC_RELAXED);
        else dlerror();
        __atomic_store_n(&is_known, 1, __ATOMIC_RELEASE);
    }
    return __atomic_load_n(&found, __ATOMIC_RELAXED);
}

/* A handle needs to differ only from the others of its kind. */
static inline void heapcheck_acquired(const char *kind, uint64_t handle) {
    const struct heapcheck_tracer *tracer = heapcheck_find_tracer();
    if (tracer) tracer->acquired(kind, strlen(kind), handle);
}

static inline void heapcheck_released(const char *kind, uint64_t handle) {
    const struct heapcheck_tracer *tracer = heapcheck_find_tracer();
    if (tracer) tracer->released(kind, strlen(kind), handle);
}

static inline heapcheck_owner heapcheck_owner_comes(const char *name) {
    const struct heapcheck_tracer *tracer = heapcheck_find_tracer();
    return tracer ? tracer->owner_comes(name, strlen(name)) : 0;
}

/* What it still holds has outlived it. */
static inline void heapcheck_owner_goes(heapcheck_owner owner) {
    const struct heapcheck_tracer *tracer = heapcheck_find_tracer();
    if (tracer) tracer->owner_goes(owner);
}

/* Labels what this thread acquires, until heapcheck_leave gets the result. Calls nest. */
static inline heapcheck_scope heapcheck_enter(heapcheck_owner owner, const char *operation) {
    const struct heapcheck_tracer *tracer = heapcheck_find_tracer();
    return tracer ? tracer->enter(owner, operation, strlen(operation)) : 0;
}

static inline void heapcheck_leave(heapcheck_scope before) {
    const struct heapcheck_tracer *tracer = heapcheck_find_tracer();
    if (tracer) tracer->restore(before);
}

#endif
