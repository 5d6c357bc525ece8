/* Lends CUPTI its buffers, and turns the filled ones into messages. */
#include "parts.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_BYTES = 256 << 10, MOST_ROWS = BUFFER_BYTES / sizeof(struct call_record) };
static const int kinds[] = {KIND_KERNEL, KIND_COPY, KIND_MEMSET, KIND_PEER_COPY};

static const struct cupti *cupti;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct progress progress;
static _Atomic int64_t latest_offset_ns, stopped_ns = INT64_MAX;
static struct loan { uint8_t *buffer; int64_t since_ns, offset_ns; } loans[1024];
static uint8_t *spares[32]; /* fresh memory would cost the launching thread a page fault every 19 kernels */

struct batch {
    uint64_t count;
    struct row rows[MOST_ROWS];
    const char *names[MOST_ROWS];
    struct call calls[MOST_ROWS];
    size_t name_count, name_bytes, call_count, unfinished;
};

/* Replaces one buffer in the list of loans by another. Either may be null. */
static bool exchange_loan(uint8_t *old, uint8_t *new) {
    size_t n = 0;
    pthread_mutex_lock(&lock);
    while (n < COUNT(loans) && loans[n].buffer != old) n++;
    if (n < COUNT(loans)) loans[n] = (struct loan){new, monotonic_ns(), latest_offset_ns};
    pthread_mutex_unlock(&lock);
    return n < COUNT(loans);
}

/* CUPTI dates a call at once, by the calendar clock. If that has been set since, the call's time is lost. */
static bool clock_held(const uint8_t *buffer, int64_t offset_ns) {
    bool held = false;
    pthread_mutex_lock(&lock);
    for (size_t n = 0; n < COUNT(loans); n++)
        if (loans[n].buffer == buffer) held = llabs(loans[n].offset_ns - offset_ns) < MS;
    pthread_mutex_unlock(&lock);
    return held;
}

/* Replaces the first spare that there is by null, or the first null by a buffer. Returns what is left over. */
static uint8_t *exchange_spare(uint8_t *buffer) {
    pthread_mutex_lock(&lock);
    for (size_t n = 0; n < COUNT(spares); n++) {
        if (!spares[n] == !buffer) continue;
        uint8_t *spare = spares[n];
        spares[n] = buffer, buffer = spare;
        break;
    }
    pthread_mutex_unlock(&lock);
    return buffer;
}

/* Without a buffer CUPTI drops records, and counts them. */
static void lend(uint8_t **buffer, size_t *size, size_t *most_records) {
    if (!(*buffer = exchange_spare(NULL))) *buffer = malloc(BUFFER_BYTES);
    if (*buffer && !exchange_loan(NULL, *buffer)) {
        free(*buffer);
        *buffer = NULL;
    }
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

/* CUPTI keeps one copy of each name, so its address tells it apart. */
static uint32_t name_index(struct batch *batch, const char *name) {
    for (size_t n = batch->name_count; n--;)
        if (batch->names[n] == name) return n;
    batch->name_bytes += strlen(name) + 1;
    batch->names[batch->name_count] = name;
    return batch->name_count++;
}

/* As evidence/activity.py packs them. */
static int64_t packed(const uint32_t size[3]) { return (uint64_t)size[0] << 32 | size[1] << 16 | size[2]; }

static void add(struct batch *batch, const void *record, int64_t offset_ns) {
    const struct kernel_record *kernel = record;
    const struct transfer_record *transfer = record;
    const struct call_record *call = record;
    const char *name = "";
    struct row row = {.kind = kernel->kind};
    uint64_t start, end;
    if (row.kind == KIND_KERNEL) {
        start = kernel->start, end = kernel->end, row.device = kernel->device, row.stream = kernel->stream;
        row.bytes = -1, name = kernel->name ? kernel->name : name;
        row.graph = kernel->graph, row.launch = kernel->launch;
        row.grid = packed(kernel->grid), row.block = packed(kernel->block);
    } else if (row.kind == KIND_COPY || row.kind == KIND_PEER_COPY || row.kind == KIND_MEMSET) {
        start = transfer->start, end = transfer->end, row.device = transfer->device, row.stream = transfer->stream;
        row.bytes = transfer->bytes, row.direction = transfer->direction;
        row.launch = row.kind == KIND_PEER_COPY ? transfer->peer_launch : transfer->launch;
    } else {
        bool is_call = row.kind == KIND_DRIVER_CALL || row.kind == KIND_RUNTIME_CALL || row.kind == KIND_INTERNAL_CALL;
        if (is_call && call->end && call->launch)
            batch->calls[batch->call_count++] = (struct call){call->end + offset_ns, call->launch};
        return;
    }
    if (!start || end < start) {
        batch->unfinished++;
        return;
    }
    row.start_ns = start + offset_ns, row.duration_ns = end - start, row.name = name_index(batch, name);
    batch->rows[batch->count++] = row;
}

/* From CUPTI's clock to ours. It could be told to use ours, but a later client would inherit that. */
static int64_t clock_offset_ns(void) {
    int64_t offset_ns = 0, shortest_ns = INT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        uint64_t theirs = 0;
        int64_t before_ns = monotonic_ns();
        cupti->timestamp(&theirs);
        int64_t took_ns = monotonic_ns() - before_ns;
        if (took_ns < shortest_ns) shortest_ns = took_ns, offset_ns = before_ns + took_ns / 2 - theirs;
    }
    return latest_offset_ns = offset_ns;
}

static bool post_batch(const struct batch *batch) {
    size_t size = offsetof(struct batch, rows) + batch->count * sizeof(struct row);
    struct message *message = new_message(WORK, size + batch->name_bytes);
    if (!message) return false;
    char *end = mempcpy(message->body, batch, size);
    for (size_t n = 0; n < batch->name_count; n++) end = stpcpy(end, batch->names[n]) + 1;
    return post(message);
}

static void take_back(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    struct batch *batch = malloc(sizeof *batch);
    size_t dropped = 0, unfinished = 0;
    int result = cupti->count_dropped(context, stream, &dropped);
    bool is_counted = batch && !result;
    if (batch && buffer && used) {
        int64_t offset_ns = clock_offset_ns();
        void *record = NULL;
        batch->count = batch->name_count = batch->name_bytes = batch->call_count = batch->unfinished = 0;
        while (batch->count + batch->call_count < MOST_ROWS && !(result = cupti->next_record(buffer, used, &record)))
            add(batch, record, offset_ns);
        is_counted &= result == NO_MORE_RECORDS;
        if (batch->call_count && clock_held(buffer, offset_ns))
            say(CALLS, batch->calls, batch->call_count * sizeof(struct call));
        dropped += batch->count && !post_batch(batch) ? batch->count : 0;
        unfinished = batch->unfinished;
    }
    free(batch);
    pthread_mutex_lock(&lock);
    progress.dropped += dropped, progress.unfinished += unfinished, progress.uncounted += !is_counted;
    pthread_mutex_unlock(&lock);
    if (buffer && exchange_loan(buffer, NULL)) free(exchange_spare(buffer));
}

int start_records(const struct cupti *functions) {
    cupti = functions;
    clock_offset_ns(); /* for the first loan, which may come at once */
    int result = cupti->register_callbacks(lend, take_back);
    size_t enabled = 0;
    while (!result && enabled < COUNT(kinds) && !(result = cupti->enable(kinds[enabled]))) enabled++;
    while (result && enabled) cupti->disable(kinds[--enabled]);
    if (!result) trace_launch_calls(cupti, true);
    return result;
}

/* CUPTI itself stays up: to finalise it can crash a job that uses graphs. */
void stop_records(bool may_flush) {
    size_t dropped = 0;
    stopped_ns = monotonic_ns();
    trace_launch_calls(cupti, false);
    for (size_t n = 0; n < COUNT(kinds); n++) cupti->disable(kinds[n]);
    bool failed = (may_flush && cupti->flush(FLUSH_FORCED)) || cupti->count_dropped(NULL, 0, &dropped);
    pthread_mutex_lock(&lock);
    progress.dropped += dropped, progress.uncounted += failed;
    pthread_mutex_unlock(&lock);
}

/* A record is put into a buffer at the launch, so none can be older than the oldest buffer still out. */
struct progress progress_of_records(void) {
    pthread_mutex_lock(&lock);
    struct progress now = progress;
    now.horizon_ns = stopped_ns < INT64_MAX ? stopped_ns : monotonic_ns();
    for (size_t n = 0; n < COUNT(loans); n++)
        if (loans[n].buffer && loans[n].since_ns < now.horizon_ns) now.horizon_ns = loans[n].since_ns;
    pthread_mutex_unlock(&lock);
    return now;
}
