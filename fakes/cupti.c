/* A synthetic CUPTI and CUDA driver in one file, for tests without a GPU. It is built twice: with -DDRIVER as
 * libcuda.so.1, and without as libcupti.so.13. STANDIN_CUPTI names a way for it to misbehave. */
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

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }

int cuDeviceGetUuid(char *uuid, int device) {
    const char *digits = getenv("STANDIN_UUID");
    for (int n = 0; n < 16; n++) uuid[n] = strtol((char[]){digits[2 * n], digits[2 * n + 1], 0}, NULL, 16);
    return device ? 101 : 0;
}
#else
enum { RECORD_BYTES = 216 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static buffer_wanted *wanted;
static buffer_filled *filled;
static uint8_t *buffer;
static size_t size, used, dropped;
static uint64_t enabled;
static pid_t owner;

static int misbehaves(const char *way) { return getenv("STANDIN_CUPTI") && !strcmp(getenv("STANDIN_CUPTI"), way); }

static void hand_back(void) {
    if (buffer) filled(NULL, 0, buffer, size, used);
    buffer = NULL, used = 0;
}

int cuptiSubscribe(void **handle, void *callback, void *data) { return misbehaves("taken") ? SECOND_SUBSCRIBER : 0; }
int cuptiUnsubscribe(void *handle) { return 0; }
int cuptiActivityEnable(int kind) { return misbehaves("refuses") ? 15 : (enabled |= 1ULL << kind, 0); }
int cuptiActivityDisable(int kind) { return enabled &= ~(1ULL << kind), 0; }
int cuptiGetResultString(int result, const char **text) { return *text = "CUPTI_ERROR_NOT_INITIALIZED", 0; }

int cuptiActivityRegisterCallbacks(buffer_wanted *new_wanted, buffer_filled *new_filled) {
    return wanted = new_wanted, filled = new_filled, owner = getpid(), 0;
}

int cuptiActivityFlushAll(uint32_t flags) {
    if (getpid() != owner) abort(); /* the real one can hang in a forked child */
    pthread_mutex_lock(&lock);
    hand_back();
    return pthread_mutex_unlock(&lock);
}

int cuptiActivityGetNextRecord(uint8_t *from, size_t length, uint8_t **record) {
    *record = *record ? *record + RECORD_BYTES : from;
    return *record < from + length ? 0 : NO_MORE_RECORDS;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
    return misbehaves("uncounted") ? 999 : (*count = __atomic_exchange_n(&dropped, 0, __ATOMIC_SEQ_CST), 0);
}

int cuptiGetTimestamp(uint64_t *ns) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return *ns = now.tv_sec * 1000000000ULL + now.tv_nsec, 0;
}

/* The rest is for the test's job. A copy goes from the host to the GPU. */
uint32_t standin_graph, standin_launch_id;

void standin_launch(int kind, uint64_t start, uint64_t end, int count) {
    size_t most;
    pthread_mutex_lock(&lock);
    while (enabled >> kind & 1 && count--) {
        if (used + RECORD_BYTES > size) hand_back();
        if (!buffer) wanted(&buffer, &size, &most);
        if (!buffer || (misbehaves("drops") && count % 2)) {
            __atomic_add_fetch(&dropped, 1, __ATOMIC_SEQ_CST);
            continue;
        }
        struct kernel_record kernel = {.kind = kind, .start = start, .end = end, .name = "_Z3addPfi",
                                       .grid = {70000, 65535, 3}, .block = {32, 4, 2}};
        kernel.graph = standin_graph, kernel.launch = standin_launch_id;
        struct transfer_record transfer = {.kind = kind, .direction = 1, .bytes = 4096, .start = start, .end = end};
        if (kind == KIND_KERNEL) memcpy(buffer + used, &kernel, sizeof kernel);
        else memcpy(buffer + used, &transfer, sizeof transfer);
        used += RECORD_BYTES;
    }
    pthread_mutex_unlock(&lock);
}
#endif
