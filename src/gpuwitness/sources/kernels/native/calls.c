/* Has CUPTI record the calls that launch work, for the time of each launch.
 *
 * A kernel's own `queued` and `submitted` would leave out copies and memsets. Callbacks need the one subscription
 * that the first API has. Records of all calls would cost a framework's every launch several records.
 * Whatever is refused here costs only launch times.
 */
#include "parts.h"

#include <string.h>

enum { MOST_FUNCTIONS = 2048 }; /* CUDA 13.5 has fewer than half as many in either domain */

/* Such as cuLaunchKernelEx_ptsz, cudaMemcpyAsync_v3020 and __cudaLaunchKernel_v13000. */
static bool launches_work(const char *name) {
    static const char *const verbs[] = {"Launch", "GraphLaunch", "Memcpy", "Memset"};
    name += strspn(name, "_cuda");
    for (size_t n = 0; n < COUNT(verbs); n++)
        if (!strncmp(name, verbs[n], strlen(verbs[n]))) return true;
    return false;
}

static void trace_domain(const struct cupti *cupti, int domain, int (*trace)(uint32_t, uint8_t), bool on) {
    for (uint32_t function = 1; function < MOST_FUNCTIONS; function++) {
        const char *name = NULL;
        if (!cupti->name_function(domain, function, &name) && name && launches_work(name)) trace(function, on);
    }
}

/* It takes both domains: a launch through the runtime has no record of the driver's call. */
void trace_launch_calls(const struct cupti *cupti, bool on) {
    if (!cupti->name_function || !cupti->trace_driver_function || !cupti->trace_runtime_function) return;
    trace_domain(cupti, DOMAIN_DRIVER, cupti->trace_driver_function, on);
    trace_domain(cupti, DOMAIN_RUNTIME, cupti->trace_runtime_function, on);
    (on ? cupti->enable : cupti->disable)(KIND_INTERNAL_CALL);
    /* A domain's kind stays enabled after its last function. From 13.4 CUPTI then refuses PyTorch its own clock. */
    if (!on) cupti->disable(KIND_DRIVER_CALL), cupti->disable(KIND_RUNTIME_CALL);
}
