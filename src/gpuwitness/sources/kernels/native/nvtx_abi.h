/* The little of NVTX's interface for tools that we use. The tests call it through NVIDIA's headers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { TABLE_OF_MODULES = 1, MODULE_CORE = 1, MODULE_DOMAINS = 5 };
enum { START = 4, START_TEXT, START_WIDE, END, PUSH, PUSH_TEXT, PUSH_WIDE, POP };
enum { START_IN = 2, END_IN, PUSH_IN, POP_IN, REGISTER_TEXT = 10, REGISTER_WIDE, CREATE_TEXT, CREATE_WIDE };
enum { MESSAGE_TEXT = 1, MESSAGE_WIDE, MESSAGE_REGISTERED };
enum { DEPTH_NOT_TRACKED = -2 };

struct attributes {
    uint16_t version, size;
    uint32_t unused[7];
    int32_t message_type;
    const void *message;
};

struct modules {
    size_t size;
    int (*get_functions)(int module, void ****slots, unsigned *count);
};
