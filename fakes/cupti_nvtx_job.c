/* A job's ranges, through NVIDIA's own NVTX headers. Each function is a step of fakes/live_cupti.py. */
#include <assert.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

#define EVENT(type, field, value) \
    &(nvtxEventAttributes_t){NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = type, .message.field = value}
#define TEXT(text) EVENT(NVTX_MESSAGE_TYPE_ASCII, ascii, text)
#define REGISTERED(handle) EVENT(NVTX_MESSAGE_TYPE_REGISTERED, registered, handle)

void push(void) { nvtxRangePushA("step"); }
void pop(void) { nvtxRangePop(); }

static void *end(void *range) { return nvtxRangeEnd(*(nvtxRangeId_t *)range), NULL; }

void every_kind(void) {
    nvtxDomainHandle_t io = nvtxDomainCreateA("io");
    pthread_t thread;
    nvtxRangePushW(L"é€😀");
    nvtxDomainRangePushEx(io, REGISTERED(nvtxDomainRegisterStringA(io, "read")));
    nvtxRangePop();
    nvtxRangeId_t handed_over = nvtxRangeStartA("handed over");
    nvtxDomainRangePop(nvtxDomainCreateW(L"io"));
    pthread_create(&thread, NULL, end, &handed_over), pthread_join(thread, NULL);
    nvtxRangePushEx(REGISTERED(nvtxDomainRegisterStringW(NULL, L"registered"))), nvtxDomainRangePop(NULL);
    nvtxDomainRangeEnd(io, nvtxDomainRangeStartEx(io, EVENT(NVTX_MESSAGE_TYPE_UNICODE, unicode, L"write")));
    nvtxRangeEnd(nvtxRangeStartEx(TEXT("not UTF-8 \xff")));
    nvtxRangeEnd(nvtxRangeStartW(L"wide"));
    nvtxMarkA("no range");
}

void mistakes(void) {
    nvtxRangePop(), nvtxRangeEnd(0), nvtxRangeEnd(12345);
    nvtxRangePushA(NULL), nvtxRangePop();
    nvtxRangePushEx(NULL), nvtxRangePop();
    nvtxDomainRangePushEx((void *)8, REGISTERED((void *)16)), nvtxDomainRangePop((void *)8);
}

void deep(void) {
    for (int n = 0; n < 200; n++) push();
    for (int n = 0; n < 200; n++) pop();
}

void flood(void) {
    for (int n = 0; n < 200000; n++) push(), pop();
}

void as_xla(void) { assert(!nvtxDomainCreateA("TSL")); }
