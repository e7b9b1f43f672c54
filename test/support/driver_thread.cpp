// Preloaded, it makes the mock card's driver as strict as a real one's, which holds a mutex from its start to its stop.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pid_t starter;

static void* original(const char* name) { return dlsym(dlopen("libtt-umd.so.0", RTLD_NOW | RTLD_NOLOAD), name); }

// tt::umd::Cluster::start_device
extern "C" void _ZN2tt3umd7Cluster12start_deviceERKNS0_12DeviceParamsE(void* cluster, void* parameters) {
    starter = gettid();
    ((void (*)(void*, void*))original(__func__))(cluster, parameters);
}

// tt::umd::Cluster::close_device
extern "C" void _ZN2tt3umd7Cluster12close_deviceEv(void* cluster) {
    if (gettid() != starter) abort();
    fputs("The driver stops on the thread that started it.\n", stderr);
    ((void (*)(void*))original(__func__))(cluster);
}
