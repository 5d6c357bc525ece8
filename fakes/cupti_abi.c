/* Compiles only if the library's declarations agree with NVIDIA's headers:
 *   cc -fsyntax-only -I src/gpuwitness/sources/kernels/native -I CUDA/include fakes/cupti_abi.c */
#include <cupti.h>

#include "cupti_abi.h"

#define EQUAL(a, b) _Static_assert((long)(a) == (long)(b), #a " is not " #b)
#define FIELD(ours, field, theirs, their_field)                      \
    EQUAL(offsetof(struct ours, field), offsetof(theirs, their_field)); \
    EQUAL(sizeof((struct ours *)0)->field, sizeof((theirs *)0)->their_field)
#define WORK(ours, theirs)                                                                     \
    FIELD(ours, kind, theirs, kind); FIELD(ours, start, theirs, start); FIELD(ours, end, theirs, end); \
    FIELD(ours, device, theirs, deviceId); FIELD(ours, stream, theirs, streamId)
#define XYZ(theirs, name)                                                                         \
    FIELD(kernel_record, name[0], theirs, name##X); FIELD(kernel_record, name[1], theirs, name##Y); \
    FIELD(kernel_record, name[2], theirs, name##Z)
#define KERNEL(theirs)                                                     \
    XYZ(theirs, grid); XYZ(theirs, block);                                 \
    WORK(kernel_record, theirs); FIELD(kernel_record, name, theirs, name); \
    FIELD(kernel_record, launch, theirs, correlationId); FIELD(kernel_record, graph, theirs, graphId)
#define MEMSET(theirs) WORK(transfer_record, theirs); FIELD(transfer_record, bytes, theirs, bytes)
#define COPY(theirs) MEMSET(theirs); FIELD(transfer_record, direction, theirs, copyKind)

KERNEL(CUpti_ActivityKernel5); KERNEL(CUpti_ActivityKernel6); KERNEL(CUpti_ActivityKernel7);
KERNEL(CUpti_ActivityKernel8);
COPY(CUpti_ActivityMemcpy3); COPY(CUpti_ActivityMemcpy4); COPY(CUpti_ActivityMemcpy5);
COPY(CUpti_ActivityMemcpyPtoP2); COPY(CUpti_ActivityMemcpyPtoP3); COPY(CUpti_ActivityMemcpyPtoP4);
MEMSET(CUpti_ActivityMemset2); MEMSET(CUpti_ActivityMemset3); MEMSET(CUpti_ActivityMemset4);
#if CUPTI_API_VERSION >= 130000
KERNEL(CUpti_ActivityKernel9); KERNEL(CUpti_ActivityKernel10); COPY(CUpti_ActivityMemcpy6);
#endif

EQUAL(KIND_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
EQUAL(KIND_COPY, CUPTI_ACTIVITY_KIND_MEMCPY);
EQUAL(KIND_PEER_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2);
EQUAL(KIND_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET);
EQUAL(FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
EQUAL(NO_MORE_RECORDS, CUPTI_ERROR_MAX_LIMIT_REACHED);
EQUAL(SECOND_SUBSCRIBER, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
