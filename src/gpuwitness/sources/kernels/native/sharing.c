/* Tells us when the job is about to use CUPTI itself.
 *
 * The first API has one set of buffer callbacks, and lets a second client replace them without a word. That client
 * would be handed our buffers and lose its own records in them, and our flush at exit would call into it
 * after its destructors have run. The second API serves several clients, but fails the calls of one that uses the first,
 * as torch.profiler does. CUPTI announces neither, so the calls that a client begins with are led through us.
 */
#include "parts.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

typedef int entry(uintptr_t, uintptr_t, uintptr_t, uintptr_t); /* none has more arguments, or other than words */

static void (*give_way)(void);

/* What comes before each kind of call. */
static void takes_over(const uintptr_t *arguments) { give_way(); }

static void needs_first_api(const uintptr_t *arguments) {
    if (is_subscribed()) give_way();
}

static void subscribes(const uintptr_t *arguments) {
    const struct subscription *wish = (const void *)arguments[3];
    bool allows_us = wish && wish->size > offsetof(struct subscription, allows_others) && wish->allows_others;
    if (!is_subscribed() || !allows_us) give_way();
}

static void records(const uintptr_t *arguments) {
    if (is_subscribed()) note_subscriber(arguments[0]);
    else give_way();
}

static void unsubscribes(const uintptr_t *arguments) { forget_subscriber(arguments[0]); }

#define ENTRIES(X)                                                    \
    X(cuptiActivityRegisterCallbacks, takes_over)                     \
    X(cuptiActivityRegisterTimestampCallback, takes_over)             \
    X(cuptiActivityEnable, takes_over)                                \
    X(cuptiActivityEnableAndDump, takes_over)                         \
    X(cuptiActivityEnableDriverApi, takes_over)                       \
    X(cuptiActivityEnableRuntimeApi, takes_over)                      \
    X(cuptiFinalize, takes_over)                                      \
    X(cuptiSubscribe, needs_first_api)                                \
    X(cuptiGetTimestamp, needs_first_api)                             \
    X(cuptiSetThreadIdType, needs_first_api)                          \
    X(cuptiActivityGetAttribute, needs_first_api)                     \
    X(cuptiActivitySetAttribute, needs_first_api)                     \
    X(cuptiActivityEnableLatencyTimestamps, needs_first_api)          \
    X(cuptiActivityEnableCudaEventDeviceTimestamps, needs_first_api)  \
    X(cuptiSubscribe_v2, subscribes)                                  \
    X(cuptiActivityRegisterCallbacks_v2, records)                     \
    X(cuptiActivityEnable_v2, records)                                \
    X(cuptiActivityEnableAndDump_v2, records)                         \
    X(cuptiUnsubscribe, unsubscribes)

#define DETOUR(name, before)                                                       \
    static entry *original_##name;                                                 \
    static int detour_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) { \
        before((uintptr_t[]){a, b, c, d});                                         \
        return original_##name(a, b, c, d);                                        \
    }
ENTRIES(DETOUR)

#define ROW(name, before) {#name, detour_##name, &original_##name},
static const struct { const char *name; entry *detour, **original; } entries[] = {ENTRIES(ROW)};

/* Through /proc/self/mem, which needs no change to a page's protection and cannot fault. */
static bool overwrite(int memory, const void *address, uintptr_t value) {
    return pwrite(memory, &value, sizeof value, (off_t)(uintptr_t)address) == sizeof value;
}

/* For whoever looks the function up from now on: dlsym, lazy binding, and libraries yet to be loaded. */
static bool redirect_symbol(int memory, void *function, entry *detour) {
    Dl_info library;
    ElfW(Sym) *symbol = NULL;
    return dladdr1(function, &library, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
           overwrite(memory, &symbol->st_value, (uintptr_t)detour - (uintptr_t)library.dli_fbase);
}

static uintptr_t dynamic_value(const struct dl_phdr_info *object, ElfW(Sxword) tag) {
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == PT_DYNAMIC)
            for (const ElfW(Dyn) *item = (void *)(object->dlpi_addr + part->p_vaddr); item->d_tag; item++)
                if (item->d_tag == tag) return item->d_un.d_val;
    return 0;
}

static bool redirect_table(int memory, const struct dl_phdr_info *object, int table_tag, int size_tag) {
    uintptr_t table = dynamic_value(object, table_tag), base = object->dlpi_addr;
    const ElfW(Rela) *relocations = (void *)(table < base ? table + base : table);
    size_t count = table ? dynamic_value(object, size_tag) / sizeof *relocations : 0;
    for (size_t n = 0; n < count; n++) {
        entry **slot = (void *)(base + relocations[n].r_offset);
        if (!ELF64_R_SYM(relocations[n].r_info) || (uintptr_t)slot % sizeof *slot) continue;
        for (size_t e = 0; e < COUNT(entries); e++)
            if (*slot && *slot == *entries[e].original && !overwrite(memory, slot, (uintptr_t)entries[e].detour))
                return false;
    }
    return true;
}

/* For a library that is bound already, as PyTorch is. */
static int redirect_imports(struct dl_phdr_info *object, size_t size, void *memory) {
    return !redirect_table(*(int *)memory, object, DT_JMPREL, DT_PLTRELSZ) ||
           !redirect_table(*(int *)memory, object, DT_RELA, DT_RELASZ);
}

bool call_before_other_clients(void *library, void (*callback)(void)) {
    int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (memory < 0) return false;
    bool done = true;
    give_way = callback;
    for (size_t e = 0; done && e < COUNT(entries); e++)
        if ((*entries[e].original = dlsym(library, entries[e].name)))
            done = redirect_symbol(memory, *entries[e].original, entries[e].detour);
    done = done && !dl_iterate_phdr(redirect_imports, &memory);
    close(memory);
    dlerror();
    return done;
}
