/* Takes the job's NVTX ranges. Each library has its own copy of NVTX, and each copy loads us at its first call.
 *
 * CUPTI could take them too, but we would have to load it before the driver says which one suits,
 * and into processes that never use a GPU.
 */
#include "parts.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "nvtx_abi.h"

enum { TEXT_BYTES = 512, DEEPEST = 128 };

/* The names of domains and the registered strings. A handle is an address in here, so a foreign one is told apart. */
static char kept[32 << 20];
static _Atomic size_t kept_bytes;

/* All domains share it. */
static __thread struct {
    struct { const char *domain; int64_t range; } open[DEEPEST];
    size_t depth, too_deep;
} stack;

static const char *keep(const char *text) {
    size_t length = text ? strnlen(text, TEXT_BYTES) : 0, at = atomic_fetch_add(&kept_bytes, length + 1);
    return text && at + length < sizeof kept ? memcpy(kept + at, text, length) : NULL;
}

static const char *text_of(const void *handle) { return (uintptr_t)handle - (uintptr_t)kept < sizeof kept ? handle : NULL; }
static const char *domain_of(const void *handle) { return text_of(handle) ?: ""; }

/* The C library's conversions depend on the job's locale. */
static const char *as_utf8(const wchar_t *wide, char text[TEXT_BYTES]) {
    char *end = text;
    for (; wide && *wide && end + 4 < text + TEXT_BYTES; wide++) {
        uint32_t code = (uint32_t)*wide < 0x110000 ? *wide : 0xFFFD;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *end++ = more ? 0xFF80 >> more | code >> 6 * more : code;
        while (more--) *end++ = 0x80 | (code >> 6 * more & 0x3F);
    }
    *end = 0;
    return text;
}
#define UTF8(wide) as_utf8(wide, (char[TEXT_BYTES]){0})

static int64_t start_text(const char *text) { return mark_start("", text ?: ""); }
static int64_t start_wide(const wchar_t *wide) { return start_text(UTF8(wide)); }

static int64_t start_in(const void *domain, const struct attributes *event) {
    switch (event && event->size >= sizeof *event ? event->message_type : 0) {
    case MESSAGE_TEXT: return mark_start(domain_of(domain), event->message ?: "");
    case MESSAGE_WIDE: return mark_start(domain_of(domain), UTF8(event->message));
    case MESSAGE_REGISTERED: return mark_start(domain_of(domain), text_of(event->message));
    default: return mark_start(domain_of(domain), "");
    }
}

/* Beyond the deepest we could not end a range, so it counts as dropped. The answers are those of NVTX without a tool. */
static bool is_too_deep(void) {
    if (stack.depth < DEEPEST) return false;
    return stack.too_deep++, mark_start("", NULL), true;
}

static void stack_up(const void *domain, int64_t range) {
    stack.open[stack.depth].domain = domain_of(domain);
    stack.open[stack.depth++].range = range;
}

static int push_text(const char *text) {
    if (!is_too_deep()) stack_up(NULL, start_text(text));
    return DEPTH_NOT_TRACKED;
}

static int push_in(const void *domain, const struct attributes *event) {
    if (!is_too_deep()) stack_up(domain, start_in(domain, event));
    return DEPTH_NOT_TRACKED;
}

/* Two libraries that create a domain of one name mean the same domain. */
static int pop_in(const void *domain) {
    if (stack.too_deep) return stack.too_deep--, DEPTH_NOT_TRACKED;
    for (size_t n = stack.depth; n--;) {
        if (strcmp(stack.open[n].domain, domain_of(domain))) continue;
        mark_end(stack.open[n].range);
        memmove(&stack.open[n], &stack.open[n + 1], (--stack.depth - n) * sizeof *stack.open);
        break;
    }
    return DEPTH_NOT_TRACKED;
}

/* Once XLA is given its domain, it annotates each operation for NVTX and no longer for jax.profiler. */
static const void *create_text(const char *name) { return name && strcmp(name, "TSL") ? keep(name) : NULL; }
static const void *create_wide(const wchar_t *name) { return create_text(UTF8(name)); }
static const void *register_text(const void *domain, const char *text) { return keep(text); }
static const void *register_wide(const void *domain, const wchar_t *wide) { return keep(UTF8(wide)); }
static int64_t start(const struct attributes *event) { return start_in(NULL, event); }
static void end_in(const void *domain, int64_t range) { mark_end(range); }
static int push(const struct attributes *event) { return push_in(NULL, event); }
static int push_wide(const wchar_t *wide) { return push_text(UTF8(wide)); }
static int pop(void) { return pop_in(NULL); }

static void *const core[] = {
    [START] = start, [START_TEXT] = start_text, [START_WIDE] = start_wide, [END] = mark_end,
    [PUSH] = push,   [PUSH_TEXT] = push_text,   [PUSH_WIDE] = push_wide,   [POP] = pop,
};
static void *const domains[] = {
    [START_IN] = start_in, [END_IN] = end_in, [PUSH_IN] = push_in, [POP_IN] = pop_in,
    [REGISTER_TEXT] = register_text, [REGISTER_WIDE] = register_wide,
    [CREATE_TEXT] = create_text, [CREATE_WIDE] = create_wide,
};

/* NVTX turns the functions that we leave alone into ones that do nothing. */
static void install(const struct modules *modules, int module, void *const *functions, size_t count) {
    void ***slots;
    unsigned slot_count;
    if (!modules->get_functions(module, &slots, &slot_count)) return;
    for (size_t n = 0; n < count && n < slot_count; n++)
        if (functions[n] && slots[n]) *slots[n] = functions[n];
}

EXPORTED int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t)) {
    const struct modules *modules = getenv("GPUWITNESS_KERNELS") ? get_table(TABLE_OF_MODULES) : NULL;
    if (!modules || modules->size < sizeof *modules) return 0;
    install(modules, MODULE_CORE, core, COUNT(core));
    install(modules, MODULE_DOMAINS, domains, COUNT(domains));
    return 1;
}
