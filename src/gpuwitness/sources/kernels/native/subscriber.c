/* CUPTI's second API, which serves several subscribers at once, in the shape of the first.
 *
 * A flush is still everybody's. It would hand another subscriber ten near-empty buffers a second, which XLA keeps,
 * and at exit call into one that is already destroyed. So we keep track of who else is recording.
 */
#include "parts.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* NVIDIA asks for driver 610, and mended a crash with several subscribers in the first update of CUPTI 13.3. */
enum { OLDEST_DRIVER = 13030, OLDEST_CUPTI = 130301 };

static struct {
    int (*version)(uint32_t *version);
    int (*enabled_kinds)(void *subscriber, int *kinds, uint32_t *room, uint32_t *count);
    int (*subscribe)(void **subscriber, void (*callback)(void), void *data, struct subscription *);
    int (*unsubscribe)(void *subscriber);
    int (*register_callbacks)(void *subscriber, buffer_wanted_v2 *, buffer_filled_v2 *);
    int (*enable)(void *subscriber, int kind, void *configuration);
    int (*disable)(void *subscriber, int kind, void *configuration);
    int (*next_record)(void *subscriber, uint8_t *buffer, size_t used, void **record);
    int (*count_dropped)(void *subscriber, void *context, uint32_t stream, size_t *count);
    int (*timestamp)(void *subscriber, uint64_t *now);
    int (*trace_driver_function)(void *subscriber, uint32_t function, uint8_t on);
    int (*trace_runtime_function)(void *subscriber, uint32_t function, uint8_t on);
} v2;

static void *us;
static buffer_wanted *lend;
static buffer_filled *take_back;
static _Atomic bool subscribed, has_earlier_subscriber;
static _Atomic uintptr_t others[16];

static void ignore(void) {}
static void wanted(uint8_t **buffer, size_t *size, size_t *most, void *details) { lend(buffer, size, most); }
static void filled(uint8_t *buffer, size_t size, size_t used, void *details) { take_back(NULL, 0, buffer, size, used); }

static int register_callbacks(buffer_wanted *our_wanted, buffer_filled *our_filled) {
    lend = our_wanted, take_back = our_filled;
    return v2.register_callbacks(us, wanted, filled);
}

static int enable(int kind) { return v2.enable(us, kind, NULL); }
static int disable(int kind) { return v2.disable(us, kind, NULL); }
static int next_record(uint8_t *buffer, size_t used, void **record) { return v2.next_record(us, buffer, used, record); }
static int count_dropped(void *context, uint32_t stream, size_t *count) { return v2.count_dropped(us, NULL, 0, count); }
static int timestamp(uint64_t *now) { return v2.timestamp(us, now); }
static int trace_driver_function(uint32_t function, uint8_t on) { return v2.trace_driver_function(us, function, on); }
static int trace_runtime_function(uint32_t function, uint8_t on) { return v2.trace_runtime_function(us, function, on); }

static bool is_offered(void *library) {
    uint32_t version;
#define FIND(field, name) (v2.field = dlsym(library, name))
    bool is_whole = FIND(version, "cuptiGetVersion") && FIND(enabled_kinds, "cuptiActivityGetEnabledKinds") &&
                    FIND(subscribe, "cuptiSubscribe_v2") && FIND(unsubscribe, "cuptiUnsubscribe") &&
                    FIND(register_callbacks, "cuptiActivityRegisterCallbacks_v2") &&
                    FIND(enable, "cuptiActivityEnable_v2") && FIND(disable, "cuptiActivityDisable_v2") &&
                    FIND(next_record, "cuptiActivityGetNextRecord_v2") &&
                    FIND(count_dropped, "cuptiActivityGetNumDroppedRecords_v2") &&
                    FIND(timestamp, "cuptiGetTimestamp_v2") &&
                    FIND(trace_driver_function, "cuptiActivityEnableDriverApi_v2") &&
                    FIND(trace_runtime_function, "cuptiActivityEnableRuntimeApi_v2");
    dlerror();
    return is_whole && driver_version() >= OLDEST_DRIVER && !v2.version(&version) && version >= OLDEST_CUPTI;
}

static bool anybody_records(void) {
    int kinds[256];
    uint32_t room = COUNT(kinds), count = 0;
    return !v2.enabled_kinds(NULL, kinds, &room, &count) && count;
}

/* If CUPTI agrees, `cupti` leads to the second API from then on. */
bool subscribe_among_others(void *library, struct cupti *cupti) {
    struct subscription wish = {.size = sizeof wish, .name = "gpuwitness", .allows_others = 1};
    uint64_t now;
    if (!is_offered(library) || v2.subscribe(&us, ignore, NULL, &wish)) return false;
    subscribed = true;
    if (timestamp(&now)) return unsubscribe(), false;
    has_earlier_subscriber = anybody_records();
#define USE(name) (cupti->name = name)
    USE(register_callbacks), USE(enable), USE(disable), USE(next_record), USE(count_dropped), USE(timestamp);
    USE(trace_driver_function), USE(trace_runtime_function);
    return true;
}

void unsubscribe(void) {
    if (subscribed) v2.unsubscribe(us);
    subscribed = false; /* only now, so that a client of the first API on another thread waits until we are gone */
}

bool is_subscribed(void) { return subscribed; }

static bool replace_other(uintptr_t old, uintptr_t new) {
    for (size_t n = 0; n < COUNT(others); n++)
        if (atomic_compare_exchange_strong(&others[n], &(uintptr_t){old}, new)) return true;
    return false;
}

void note_subscriber(uintptr_t other) {
    if (!replace_other(other, other)) replace_other(0, other);
}

/* We do not know the handle of one that came before us, and take the first that leaves for it. */
void forget_subscriber(uintptr_t other) {
    while (other && replace_other(other, 0)) continue;
    has_earlier_subscriber = false;
}

bool has_other_subscribers(void) {
    bool found = has_earlier_subscriber;
    for (size_t n = 0; n < COUNT(others); n++) found |= others[n] != 0;
    return found && subscribed;
}
