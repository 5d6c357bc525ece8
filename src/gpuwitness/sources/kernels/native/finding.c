/* Finds the CUPTI that suits this process. */
#include "parts.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

/* 13030 for CUDA 13.3, and 0 if the driver does not say. */
int driver_version(void) {
    int (*get_version)(int *) = driver_function("cuDriverGetVersion"), version;
    return !get_version || get_version(&version) ? 0 : version;
}

/* A CUPTI of a later major version than the driver's does not work. */
static int newest_major(void) {
    int major = driver_version() / 1000;
    return major && major < NEWEST_CUDA ? major : NEWEST_CUDA;
}

/* CUDA 11 puts its minor version into the library's name as well. */
static void *load(const char *folder, int major, int flags) {
    char path[PATH_MAX + 64];
    void *library = NULL;
    int length = snprintf(path, PATH_MAX, "%s%slibcupti.so.%d", folder, *folder ? "/" : "", major);
    for (int minor = 9; length < PATH_MAX && !library && minor >= (major == 11 ? 0 : 9); minor--) {
        if (minor < 9) sprintf(path + length, ".%d", minor);
        library = dlopen(path, RTLD_LAZY | flags);
    }
    return library;
}

static int note_site_packages(struct dl_phdr_info *object, size_t size, void *folder) {
    const char *end = strstr(object->dlpi_name, "-packages/");
    if (end) snprintf(folder, PATH_MAX, "%.*s-packages", (int)(end - object->dlpi_name), object->dlpi_name);
    return end != NULL;
}

/* A PyTorch that is imported later gets whichever CUPTI we have loaded, so it had better be its own. */
static void *load_from_pip(int major) {
    char site[PATH_MAX] = "", folder[PATH_MAX + 32];
    if (!dl_iterate_phdr(note_site_packages, site)) return NULL;
    snprintf(folder, sizeof folder, major < 13 ? "%s/nvidia/cuda_cupti/lib" : "%s/nvidia/cu%d/lib", site, major);
    return load(folder, major, 0);
}

static void *load_from_folders(const char *list, int major) {
    char *folders = strdup(list ? list : ""), *rest = folders, *folder;
    void *library = NULL;
    while (!library && (folder = strsep(&rest, ":")))
        if (*folder) library = load(folder, major, 0);
    free(folders);
    return library;
}

static void *load_best(void) {
    const char *chosen = getenv("GPUWITNESS_CUPTI_PATH"), *spare = getenv("GPUWITNESS_KERNELS_FOLDERS");
    if (chosen && !*chosen) chosen = NULL;
    int newest = newest_major();
    void *library = NULL;
    for (int major = NEWEST_CUDA; !library && major >= OLDEST_CUDA; major--)
        library = load("", major, RTLD_NOLOAD);
    for (int major = newest; !library && major >= OLDEST_CUDA; major--)
        library = chosen ? load_from_folders(chosen, major) : load_from_pip(major);
    for (int major = newest; !library && !chosen && major >= OLDEST_CUDA; major--)
        if (!(library = load("", major, 0))) library = load_from_folders(spare, major);
    return library;
}

void *find_cupti(struct cupti *functions) {
    void *library = load_best();
#define FIND(field, name) (functions->field = dlsym(library, name))
    bool is_whole = library && FIND(subscribe, "cuptiSubscribe") && FIND(unsubscribe, "cuptiUnsubscribe") &&
                    FIND(register_callbacks, "cuptiActivityRegisterCallbacks") &&
                    FIND(enable, "cuptiActivityEnable") && FIND(disable, "cuptiActivityDisable") &&
                    FIND(flush, "cuptiActivityFlushAll") && FIND(next_record, "cuptiActivityGetNextRecord") &&
                    FIND(count_dropped, "cuptiActivityGetNumDroppedRecords") &&
                    FIND(timestamp, "cuptiGetTimestamp") && FIND(describe, "cuptiGetResultString");
    if (is_whole) {
        FIND(name_function, "cuptiGetCallbackName");
        FIND(trace_driver_function, "cuptiActivityEnableDriverApi");
        FIND(trace_runtime_function, "cuptiActivityEnableRuntimeApi");
    }
    dlerror(); /* our failed attempts are not the job's to hear of */
    return is_whole ? library : NULL;
}
