/* The starts and ends of ranges, until they are sent. They may come before CUDA starts, or in a process that never uses it. */
#include "parts.h"

#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_MARKS = 1 << 18, KEPT_FOR_ENDS = 1 << 16, LONGEST_NAME = 500 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mark marks[MOST_MARKS];
static char names[4 << 20];
static uint64_t count, name_bytes, dropped;
static int64_t first_range = 1, last_range;
static _Atomic bool is_stopped;
static __thread struct { uint32_t id; int64_t as_of; } thread; /* a fork changes its id, and `first_range` */

/* A child that goes on to start CUDA has its own ranges. The thread that held the lock is not there. */
static void start_afresh(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    count = name_bytes = dropped = 0, first_range = last_range + 1;
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, start_afresh); }

static void add(int64_t range, bool is_start) {
    if (thread.as_of != first_range) thread.id = syscall(SYS_gettid), thread.as_of = first_range;
    marks[count++] = (struct mark){monotonic_ns(), range, thread.id, is_start};
}

static void add_text(const char *text, char after) {
    size_t length = strnlen(text, LONGEST_NAME);
    memcpy(names + name_bytes, text, length);
    name_bytes += length;
    names[name_bytes++] = after;
}

/* Returns the range, or 0 if it is dropped, as it is without a name. */
int64_t mark_start(const char *domain, const char *name) {
    int64_t range = 0;
    if (is_stopped) return 0;
    pthread_mutex_lock(&lock);
    if (name && count < MOST_MARKS - KEPT_FOR_ENDS && name_bytes + 2 * (LONGEST_NAME + 1) <= sizeof names) {
        if (*domain) add_text(domain, ':');
        add_text(name, 0);
        add(range = ++last_range, true);
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&lock);
    return range;
}

void mark_end(int64_t range) {
    if (is_stopped || range <= 0) return;
    pthread_mutex_lock(&lock);
    if (count == MOST_MARKS) dropped++;
    else if (range >= first_range && range <= last_range) add(range, false);
    pthread_mutex_unlock(&lock);
}

/* While the outbox is full they stay here, where room is kept for the ends, and hold the horizon back. */
void post_marks(struct progress *progress) {
    bool has_room = outbox_has_room();
    pthread_mutex_lock(&lock);
    size_t mark_bytes = count * sizeof *marks;
    struct message *message = count && has_room ? new_message(MARKS, sizeof count + mark_bytes + name_bytes) : NULL;
    if (message) {
        memcpy(mempcpy(mempcpy(message->body, &count, sizeof count), marks, mark_bytes), names, name_bytes);
        count = name_bytes = 0;
    }
    if (count && marks[0].t_ns < progress->horizon_ns) progress->horizon_ns = marks[0].t_ns;
    progress->dropped_marks = dropped;
    pthread_mutex_unlock(&lock);
    if (message) post(message);
}

void stop_marks(void) { is_stopped = true; }
