/* A job's own profiler, for the synthetic CUPTI. It aborts at a refusal, and at anything that it did not ask for. */
#include <stdlib.h>
#include <time.h>

#include "cupti_abi.h"

int cuptiSubscribe(void **, void *, void *), cuptiGetTimestamp(uint64_t *), cuptiUnsubscribe(void *);
int cuptiActivityRegisterCallbacks(buffer_wanted *, buffer_filled *), cuptiActivityEnable(int);
int cuptiActivityRegisterTimestampCallback(void *);
int cuptiSubscribe_v2(void **, void *, void *, struct subscription *), cuptiActivityEnable_v2(void *, int, void *);
int cuptiActivityRegisterCallbacks_v2(void *, buffer_wanted_v2 *, buffer_filled_v2 *), cuptiActivityFlushAll(uint32_t);

static uint8_t own[1 << 16];
static void *subscriber;
static int is_flushing, records;

static void wanted(uint8_t **buffer, size_t *size, size_t *most) { *buffer = own, *size = sizeof own; }
static void filled(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    if (buffer != own || used % 216 || !is_flushing) abort();
    records += used / 216;
}
static void wanted_v2(uint8_t **buffer, size_t *size, size_t *most, void *details) { wanted(buffer, size, most); }
static void filled_v2(uint8_t *buffer, size_t size, size_t used, void *details) { filled(NULL, 0, buffer, size, used); }

void start(void) {
    uint64_t now;
    if (cuptiGetTimestamp(&now) || cuptiSubscribe(&subscriber, NULL, NULL)) abort();
    if (cuptiActivityRegisterTimestampCallback(clock)) abort();
    if (cuptiActivityEnable(KIND_KERNEL) || cuptiActivityRegisterCallbacks(wanted, filled)) abort();
}

void start_v2(int allows_others) {
    struct subscription wish = {.size = sizeof wish, .allows_others = allows_others};
    if (cuptiSubscribe_v2(&subscriber, NULL, NULL, &wish)) abort();
    if (cuptiActivityRegisterCallbacks_v2(subscriber, wanted_v2, filled_v2)) abort();
    if (cuptiActivityEnable_v2(subscriber, KIND_KERNEL, NULL)) abort();
}

/* Returns how many kernels it has seen. */
int stop(void) {
    is_flushing = 1;
    cuptiActivityFlushAll(FLUSH_FORCED), cuptiUnsubscribe(subscriber);
    return is_flushing = 0, records;
}
