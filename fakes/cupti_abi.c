/* Compiles only if the library's declarations agree with NVIDIA's headers:
 *   cc -fsyntax-only -I src/gpuwitness/sources/kernels/native -I CUDA/include fakes/cupti_abi.c */
#include <cupti_activity.h>
#include <cupti_version.h>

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
#define TRANSFER(theirs, its_launch)                                             \
    WORK(transfer_record, theirs); FIELD(transfer_record, bytes, theirs, bytes); \
    FIELD(transfer_record, its_launch, theirs, correlationId)
#define MEMSET(theirs) TRANSFER(theirs, launch)
#define COPY(theirs) TRANSFER(theirs, launch); FIELD(transfer_record, direction, theirs, copyKind)
#define PEER(theirs) TRANSFER(theirs, peer_launch); FIELD(transfer_record, direction, theirs, copyKind)
#define TYPE(function, type) _Static_assert(__builtin_types_compatible_p(__typeof__(function), type), #function)

KERNEL(CUpti_ActivityKernel5); KERNEL(CUpti_ActivityKernel6); KERNEL(CUpti_ActivityKernel7);
COPY(CUpti_ActivityMemcpy3); COPY(CUpti_ActivityMemcpy4); COPY(CUpti_ActivityMemcpy5);
PEER(CUpti_ActivityMemcpyPtoP2); PEER(CUpti_ActivityMemcpyPtoP3); PEER(CUpti_ActivityMemcpyPtoP4);
MEMSET(CUpti_ActivityMemset2); MEMSET(CUpti_ActivityMemset3); MEMSET(CUpti_ActivityMemset4);
#if CUPTI_API_VERSION >= 18
KERNEL(CUpti_ActivityKernel8);
#endif
#if CUPTI_API_VERSION >= 130000
KERNEL(CUpti_ActivityKernel9); KERNEL(CUpti_ActivityKernel10); COPY(CUpti_ActivityMemcpy6);
#endif
#if CUPTI_API_VERSION >= 130200
KERNEL(CUpti_ActivityKernel11);
#endif
#if CUPTI_API_VERSION >= 130300
KERNEL(CUpti_ActivityKernel12);
EQUAL(sizeof(struct subscription), CUpti_SubscriberParams_STRUCT_SIZE);
FIELD(subscription, size, CUpti_SubscriberParams, structSize);
FIELD(subscription, name, CUpti_SubscriberParams, subscriberName);
FIELD(subscription, allows_others, CUpti_SubscriberParams, allowMultipleSubscribers);
typedef CUpti_SubscriberHandle handle;
TYPE(CUpti_BuffersCallbackRequestFunc_v2, void (*)(uint8_t **, size_t *, size_t *, CUpti_BufferCallbackRequestInfo *));
TYPE(CUpti_BuffersCallbackCompleteFunc_v2, void (*)(uint8_t *, size_t, size_t, CUpti_BufferCallbackCompleteInfo *));
TYPE(cuptiSubscribe_v2, CUptiResult(handle *, CUpti_CallbackFunc, void *, CUpti_SubscriberParams *));
TYPE(cuptiActivityRegisterCallbacks_v2,
     CUptiResult(handle, CUpti_BuffersCallbackRequestFunc_v2, CUpti_BuffersCallbackCompleteFunc_v2));
TYPE(cuptiActivityEnable_v2, CUptiResult(handle, CUpti_ActivityKind, CUpti_ActivityConfig *));
TYPE(cuptiActivityDisable_v2, CUptiResult(handle, CUpti_ActivityKind, CUpti_ActivityConfig *));
TYPE(cuptiActivityEnableAndDump_v2, CUptiResult(handle, CUpti_ActivityKind, CUpti_ActivityConfig *));
TYPE(cuptiActivityEnableDriverApi_v2, CUptiResult(handle, uint32_t, uint8_t));
TYPE(cuptiActivityEnableRuntimeApi_v2, CUptiResult(handle, uint32_t, uint8_t));
TYPE(cuptiActivityGetEnabledKinds, CUptiResult(handle, CUpti_ActivityKind *, uint32_t *, uint32_t *));
TYPE(cuptiActivityGetNextRecord_v2, CUptiResult(handle, uint8_t *, size_t, CUpti_Activity **));
TYPE(cuptiActivityGetNumDroppedRecords_v2, CUptiResult(handle, CUcontext, uint32_t, size_t *));
TYPE(cuptiGetTimestamp_v2, CUptiResult(handle, uint64_t *));
#endif
#if CUPTI_API_VERSION >= 130500
KERNEL(CUpti_ActivityKernel13); COPY(CUpti_ActivityMemcpy7); PEER(CUpti_ActivityMemcpyPtoP5); MEMSET(CUpti_ActivityMemset5);
#endif

EQUAL(sizeof(struct call_record), sizeof(CUpti_ActivityAPI));
FIELD(call_record, end, CUpti_ActivityAPI, end); FIELD(call_record, launch, CUpti_ActivityAPI, correlationId);
EQUAL(KIND_DRIVER_CALL, CUPTI_ACTIVITY_KIND_DRIVER);
EQUAL(KIND_RUNTIME_CALL, CUPTI_ACTIVITY_KIND_RUNTIME);
EQUAL(KIND_INTERNAL_CALL, CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API);
EQUAL(DOMAIN_DRIVER, CUPTI_CB_DOMAIN_DRIVER_API);
EQUAL(DOMAIN_RUNTIME, CUPTI_CB_DOMAIN_RUNTIME_API);
EQUAL(KIND_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
EQUAL(KIND_COPY, CUPTI_ACTIVITY_KIND_MEMCPY);
EQUAL(KIND_PEER_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2);
EQUAL(KIND_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET);
EQUAL(FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
EQUAL(NO_MORE_RECORDS, CUPTI_ERROR_MAX_LIMIT_REACHED);
EQUAL(SECOND_SUBSCRIBER, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
