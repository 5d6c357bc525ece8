/* What the parts of the library know of each other. The messages are read by ../messages.py. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <time.h>

#include "cupti_abi.h"

#define MS 1000000LL
#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum message_kind { DEVICES = 1, WORK, PROGRESS, ENDING, CALLS, MARKS, RANK };
enum ending { EXITED, NO_CUPTI, REFUSED, TAKEN, GAVE_WAY, CANNOT_GIVE_WAY, EXITED_UNFLUSHED };

struct message {
    struct message *next;
    uint32_t kind, size; /* from here on it is sent as it stands */
    char body[];
};

/* WORK is a uint64_t count, so many rows, and then the names, each ending in a zero. */
struct row {
    int64_t start_ns, duration_ns, bytes, grid, block;
    uint32_t device, stream, name, graph, launch;
    uint16_t kind, direction;
};

/* CALLS is so many of these: when each call that launches work returned. */
struct call {
    int64_t end_ns, launch;
};

/* MARKS is a uint64_t count, so many of these, and then a name for each start, ending in a zero. */
struct mark {
    int64_t t_ns, range;
    uint32_t thread, is_start;
};

struct progress {
    int64_t horizon_ns; /* whatever was launched before this has been sent */
    uint64_t dropped, unfinished, uncounted, dropped_marks;
};

static inline int64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

/* finding.c */
void *find_cupti(struct cupti *functions);
void *driver_function(const char *name);
int driver_version(void);

/* subscriber.c */
bool subscribe_among_others(void *library, struct cupti *functions);
void unsubscribe(void);
bool is_subscribed(void);
void note_subscriber(uintptr_t other);
void forget_subscriber(uintptr_t other);
bool has_other_subscribers(void);

/* sharing.c */
bool call_before_other_clients(void *library, void (*give_way)(void));

/* calls.c */
void trace_launch_calls(const struct cupti *functions, bool on);

/* marks.c */
int64_t mark_start(const char *domain, const char *name);
void mark_end(int64_t range);
void post_marks(struct progress *progress);
void stop_marks(void);

/* records.c */
int start_records(const struct cupti *functions);
void stop_records(bool may_flush);
struct progress progress_of_records(void);

/* outbox.c */
bool open_outbox(const char *address);
void close_outbox(void);
struct message *new_message(enum message_kind kind, size_t size);
bool post(struct message *message);
void say(enum message_kind kind, const void *body, size_t size);
bool outbox_has_room(void);
bool deliver(int64_t patience_ns);
