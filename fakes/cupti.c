/* A synthetic CUPTI and CUDA driver in one file, for tests without a GPU. It is built twice: with -DDRIVER as
 * libcuda.so.1, and without as libcupti.so.13. STANDIN_CUPTI names a way for it to misbehave,
 * and STANDIN_CUDA is the driver's version. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cupti_abi.h"

#ifdef DRIVER
int cuInit(unsigned flags) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    return library && !((int (*)(void))dlsym(library, "InitializeInjection"))();
}

int cuDriverGetVersion(int *version) { return *version = atoi(getenv("STANDIN_CUDA") ?: "13000"), 0; }

int cuDeviceGetUuid(char *uuid, int device) {
    const char *digits = getenv("STANDIN_UUID");
    for (int n = 0; n < 16; n++) uuid[n] = strtol((char[]){digits[2 * n], digits[2 * n + 1], 0}, NULL, 16);
    return device ? 101 : 0;
}
#else
enum { WORK_BYTES = 216, MOST_CLIENTS = 4, MOST_FUNCTIONS = 1024, NOT_COMPATIBLE = 14, NOT_SUPPORTED = 27 };
enum { CUDA_MEMCPY_ASYNC = 41, CUDA_LAUNCH_KERNEL = 211, CU_MEMSET_D8_ASYNC = 216 };
static const char *const names[][MOST_FUNCTIONS] = {
    [DOMAIN_DRIVER] = {[CU_MEMSET_D8_ASYNC] = "cuMemsetD8Async", [553] = "cuMemSetAccess"},
    [DOMAIN_RUNTIME] = {[10] = "cudaGetLastError_v3020", [CUDA_MEMCPY_ASYNC] = "cudaMemcpyAsync_v3020",
                        [CUDA_LAUNCH_KERNEL] = "cudaLaunchKernel_v7000", [311] = "cudaGraphLaunch_v10000"},
};

/* The first is whoever uses the first API. The others are subscribers of the second. */
static struct client {
    void *wanted, *filled;
    uint8_t *buffer, is_subscribed, allows_others, traced[3][MOST_FUNCTIONS];
    size_t size, used, dropped;
    uint64_t enabled, implied; /* kinds. Tracing one function implies its kind, until that is disabled */
} clients[MOST_CLIENTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
int64_t standin_clock_step_ns;

static int misbehaves(const char *way) {
    static const char *chosen;
    return !strcmp(chosen ?: (chosen = getenv("STANDIN_CUPTI") ?: ""), way);
}

static void hand_back(struct client *client) {
    if (client->buffer && client == clients) ((buffer_filled *)client->filled)(NULL, 0, client->buffer, client->size, client->used);
    else if (client->buffer) ((buffer_filled_v2 *)client->filled)(client->buffer, client->size, client->used, NULL);
    client->buffer = NULL, client->used = 0;
}

static int subscribers(void) {
    int count = 0;
    for (int n = 1; n < MOST_CLIENTS; n++) count += clients[n].is_subscribed;
    return count;
}

static int enable(struct client *client, int kind) { return misbehaves("refuses") ? 15 : (client->enabled |= 1ULL << kind, 0); }
static int disable(struct client *client, int kind) { return client->enabled &= ~(1ULL << kind), client->implied &= ~(1ULL << kind), 0; }

static int trace(struct client *client, int domain, uint32_t function, uint8_t on) {
    if (misbehaves("no_calls")) return NOT_SUPPORTED;
    client->implied |= (uint64_t)on << (domain == DOMAIN_DRIVER ? KIND_DRIVER_CALL : KIND_RUNTIME_CALL);
    return client->traced[domain][function] = on, 0;
}

static int take_callbacks(struct client *client, void *wanted, void *filled) {
    return client->wanted = wanted, client->filled = filled, owner = getpid(), 0;
}

static size_t size_of(const void *record) {
    uint32_t kind = *(const uint32_t *)record;
    return kind == KIND_DRIVER_CALL || kind == KIND_RUNTIME_CALL ? sizeof(struct call_record) : WORK_BYTES;
}

static int next_record(uint8_t *from, size_t length, uint8_t **record) {
    *record = *record ? *record + size_of(*record) : from;
    return *record < from + length ? 0 : NO_MORE_RECORDS;
}

static int count_dropped(struct client *client, size_t *count) {
    return misbehaves("uncounted") ? 999 : (*count = __atomic_exchange_n(&client->dropped, 0, __ATOMIC_SEQ_CST), 0);
}

static int timestamp(uint64_t *ns) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return *ns = now.tv_sec * 1000000000ULL + now.tv_nsec + standin_clock_step_ns, 0;
}

/* The two APIs cannot be mixed. */
#define FIRST(result) return subscribers() ? SECOND_SUBSCRIBER : (result)
int cuptiSubscribe(void **handle, void *callback, void *data) { FIRST(misbehaves("taken") ? SECOND_SUBSCRIBER : (*handle = clients, 0)); }
int cuptiActivityRegisterCallbacks(buffer_wanted *wanted, buffer_filled *filled) { FIRST(take_callbacks(clients, wanted, filled)); }
int cuptiActivityEnable(int kind) { FIRST(enable(clients, kind)); }
int cuptiActivityDisable(int kind) { FIRST(disable(clients, kind)); }
int cuptiActivityEnableDriverApi(uint32_t function, uint8_t on) { FIRST(trace(clients, DOMAIN_DRIVER, function, on)); }
int cuptiActivityEnableRuntimeApi(uint32_t function, uint8_t on) { FIRST(trace(clients, DOMAIN_RUNTIME, function, on)); }
int cuptiActivityGetNextRecord(uint8_t *from, size_t length, uint8_t **record) { FIRST(next_record(from, length, record)); }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) { FIRST(count_dropped(clients, count)); }
int cuptiActivityRegisterTimestampCallback(void *clock) { FIRST(clients->enabled | clients->implied ? NOT_COMPATIBLE : 0); }
int cuptiGetTimestamp(uint64_t *ns) { FIRST(timestamp(ns)); }

int cuptiSubscribe_v2(struct client **handle, void *callback, void *data, struct subscription *wish) {
    struct client *free = NULL;
    if (wish->size != sizeof *wish) return 1;
    if (clients->enabled || misbehaves("taken")) return SECOND_SUBSCRIBER;
    if (misbehaves("no_subscribers")) return NOT_SUPPORTED;
    for (struct client *client = clients + 1; client < clients + MOST_CLIENTS; client++)
        if (!client->is_subscribed) free = client;
        else if (!client->allows_others || !wish->allows_others) return SECOND_SUBSCRIBER;
    *(*handle = free) = (struct client){.is_subscribed = 1, .allows_others = wish->allows_others};
    return 0;
}

int cuptiUnsubscribe(struct client *client) {
    if (client != clients) *client = (struct client){0};
    return 0;
}

int cuptiActivityRegisterCallbacks_v2(struct client *client, buffer_wanted_v2 *wanted, buffer_filled_v2 *filled) {
    return misbehaves("no_second_api") ? NOT_SUPPORTED : take_callbacks(client, wanted, filled);
}
int cuptiActivityEnable_v2(struct client *client, int kind, void *configuration) { return configuration ? 1 : enable(client, kind); }
int cuptiActivityDisable_v2(struct client *client, int kind, void *configuration) { return disable(client, kind); }
int cuptiActivityEnableDriverApi_v2(struct client *client, uint32_t function, uint8_t on) { return trace(client, DOMAIN_DRIVER, function, on); }
int cuptiActivityEnableRuntimeApi_v2(struct client *client, uint32_t function, uint8_t on) { return trace(client, DOMAIN_RUNTIME, function, on); }
int cuptiActivityGetNextRecord_v2(void *client, uint8_t *from, size_t length, uint8_t **record) { return next_record(from, length, record); }
int cuptiActivityGetNumDroppedRecords_v2(void *client, void *context, uint32_t stream, size_t *count) { return count_dropped(client, count); }
int cuptiGetTimestamp_v2(void *client, uint64_t *ns) { return timestamp(ns); }

int cuptiActivityGetEnabledKinds(void *client, int *kinds, uint32_t *room, uint32_t *count) {
    uint64_t all = 0;
    for (int n = 0; n < MOST_CLIENTS; n++) all |= clients[n].enabled;
    return *count = __builtin_popcountll(all), 0;
}

int cuptiGetVersion(uint32_t *version) { return *version = 130501, 0; }
int cuptiGetResultString(int result, const char **text) { return *text = "CUPTI_ERROR_NOT_INITIALIZED", 0; }

int cuptiGetCallbackName(int domain, uint32_t function, const char **name) {
    return function >= MOST_FUNCTIONS || !(*name = names[domain][function]);
}

/* It is everybody's. */
int cuptiActivityFlushAll(uint32_t flags) {
    if (getpid() != owner) abort(); /* the real one can hang in a forked child */
    pthread_mutex_lock(&lock);
    for (int n = 0; n < MOST_CLIENTS; n++) hand_back(&clients[n]);
    return pthread_mutex_unlock(&lock);
}

static void put(struct client *client, const void *record, size_t size, int is_dropped) {
    size_t most;
    if (client->used + size_of(record) > client->size) hand_back(client);
    if (!client->buffer && client == clients) ((buffer_wanted *)client->wanted)(&client->buffer, &client->size, &most);
    else if (!client->buffer) ((buffer_wanted_v2 *)client->wanted)(&client->buffer, &client->size, &most, NULL);
    if (!client->buffer || is_dropped) __atomic_add_fetch(&client->dropped, 1, __ATOMIC_SEQ_CST);
    else memcpy(client->buffer + client->used, record, size), client->used += size_of(record);
}

/* The rest is for the test's job. A copy goes from the host to the GPU. */
uint32_t standin_graph, standin_launch_id;
int64_t standin_wait_ns; /* from the end of a call to the start of its work */

void standin_call(int domain, uint32_t function, uint64_t end) {
    int kind = domain == DOMAIN_DRIVER ? KIND_DRIVER_CALL : KIND_RUNTIME_CALL;
    struct call_record call = {kind, function, end - 4000, end, .launch = standin_launch_id};
    pthread_mutex_lock(&lock);
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++)
        if (client->traced[domain][function] || client->enabled >> kind & 1) put(client, &call, sizeof call, 0);
    pthread_mutex_unlock(&lock);
}

/* As in NVIDIA's samples, the record of the work comes before that of its call. A graph's call is left to the job. */
void standin_launch(int kind, uint64_t start, uint64_t end, int count) {
    while (count--) {
        uint32_t launch = standin_graph ? standin_launch_id : ++standin_launch_id;
        struct kernel_record kernel = {.kind = kind, .start = start, .end = end, .name = "_Z3addPfi", .launch = launch,
                                       .grid = {70000, 65535, 3}, .block = {32, 4, 2}, .graph = standin_graph};
        struct transfer_record transfer = {.kind = kind, .direction = 1, .bytes = 4096, .start = start, .end = end};
        *(kind == KIND_PEER_COPY ? &transfer.peer_launch : &transfer.launch) = launch;
        pthread_mutex_lock(&lock);
        for (struct client *client = clients; client < clients + MOST_CLIENTS; client++) {
            int is_dropped = misbehaves("drops") && count % 2;
            if (!(client->enabled >> kind & 1)) continue;
            if (kind == KIND_KERNEL) put(client, &kernel, sizeof kernel, is_dropped);
            else put(client, &transfer, sizeof transfer, is_dropped);
        }
        pthread_mutex_unlock(&lock);
        if (standin_graph || !start) continue;
        if (kind == KIND_MEMSET) standin_call(DOMAIN_DRIVER, CU_MEMSET_D8_ASYNC, start - standin_wait_ns);
        else standin_call(DOMAIN_RUNTIME, kind == KIND_KERNEL ? CUDA_LAUNCH_KERNEL : CUDA_MEMCPY_ASYNC, start - standin_wait_ns);
    }
}
#endif
