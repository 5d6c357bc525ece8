/* The little of CUPTI's interface that we use, so that building needs no CUDA toolkit.
 * Each release appends to these records, and their beginnings are the same from CUDA 11 to 13.
 * fakes/cupti_abi.c holds them against NVIDIA's headers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { OLDEST_CUDA = 11, NEWEST_CUDA = 13 };
enum { KIND_COPY = 1, KIND_MEMSET = 2, KIND_KERNEL = 10, KIND_PEER_COPY = 22 };
enum { KIND_DRIVER_CALL = 4, KIND_RUNTIME_CALL = 5, KIND_INTERNAL_CALL = 48 };
enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2 };
enum { FLUSH_FORCED = 1, NO_MORE_RECORDS = 12, SECOND_SUBSCRIBER = 39 };

struct kernel_record {
    uint32_t kind, unused_1[3];
    uint64_t start, end, unused_2;
    uint32_t device, context, stream, grid[3], block[3], unused_3[4], launch, unused_4[2];
    const char *name;
    uint32_t unused_5[11], graph; /* 0 if it was launched by itself */
};

/* A copy, a peer copy or a memset. Only the copies have a direction, and only a peer copy is this long. */
struct transfer_record {
    uint32_t kind;
    uint8_t direction, unused[3];
    uint64_t bytes, start, end;
    uint32_t device, context, stream, launch, unused_2[3], peer_launch;
};

/* A call of the driver or the runtime. The work that it launched has the same `launch`. */
struct call_record {
    uint32_t kind, function;
    uint64_t start, end;
    uint32_t process, thread, launch, result;
};

/* For the second API. */
struct subscription {
    size_t size;
    const char *name;
    char *earlier_name;
    size_t earlier_name_size;
    uint8_t allows_others, unused[7];
};

typedef void buffer_wanted(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void buffer_filled(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
typedef void buffer_wanted_v2(uint8_t **buffer, size_t *size, size_t *most_records, void *details);
typedef void buffer_filled_v2(uint8_t *buffer, size_t size, size_t used, void *details);

struct cupti {
    int (*subscribe)(void **subscriber, void (*callback)(void), void *data);
    int (*unsubscribe)(void *subscriber);
    int (*register_callbacks)(buffer_wanted *, buffer_filled *);
    int (*enable)(int kind);
    int (*disable)(int kind);
    int (*flush)(uint32_t flags);
    int (*next_record)(uint8_t *buffer, size_t used, void **record);
    int (*count_dropped)(void *context, uint32_t stream, size_t *count);
    int (*timestamp)(uint64_t *now);
    int (*describe)(int result, const char **text);
    /* These may be missing. The last two came with CUDA 12.5. */
    int (*name_function)(int domain, uint32_t function, const char **name);
    int (*trace_driver_function)(uint32_t function, uint8_t on);
    int (*trace_runtime_function)(uint32_t function, uint8_t on);
};
