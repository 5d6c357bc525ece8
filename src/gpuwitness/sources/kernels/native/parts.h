/* What the parts of the library know of each other. The messages are read by ../messages.py. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <time.h>

#include "cupti_abi.h"

#define MS 1000000LL
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum message_kind { DEVICES = 1, WORK, PROGRESS, ENDING };
enum ending { EXITED, NO_CUPTI, REFUSED, TAKEN, GAVE_WAY, CANNOT_GIVE_WAY };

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

struct progress {
    int64_t horizon_ns; /* whatever was launched before this has been sent */
    uint64_t dropped, unfinished, uncounted;
};

static inline int64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

/* finding.c */
void *find_cupti(struct cupti *functions);
void *driver_function(const char *name);

/* sharing.c */
bool call_before_other_clients(void *library, void (*give_way)(void));

/* records.c */
int start_records(const struct cupti *functions);
void stop_records(void);
struct progress progress_of_records(void);

/* outbox.c */
bool open_outbox(const char *address);
void close_outbox(void);
struct message *new_message(enum message_kind kind, size_t size);
bool post(struct message *message);
bool deliver(int64_t patience_ns);
