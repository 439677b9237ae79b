// Another preloaded library. It reads a file before the shim's constructor has run, from inside
// its allocator too, and wraps `read` itself.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void* __libc_malloc(size_t size);

static ssize_t (*next_read)(int, void*, size_t);
static int reads;

// Like jemalloc, it looks at a file while it holds a lock that a second call would wait for.
void* malloc(size_t size) {
  static int state;
  if (state == 1) abort();
  if (state == 0) {
    state = 1;
    char magic[4];
    const int file = open("/proc/self/exe", O_RDONLY);
    const char* view = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0);
    if (pread(file, magic, 4, 0) != 4 || magic[1] != 'E' || view[1] != 'E' || close(file)) abort();
    state = 2;
  }
  return __libc_malloc(size);
}

// By another name in C, since the fortified header defines `read` inline.
ssize_t counted_read(int file, void* buffer, size_t length) __asm__("read");
ssize_t counted_read(int file, void* buffer, size_t length) {
  ++reads;
  return next_read(file, buffer, length);
}

__attribute__((constructor)) static void start(void) {
  next_read = dlsym(RTLD_NEXT, "read");
  FILE* const stream = fopen("/proc/self/status", "r");
  if (fgetc(stream) != 'N' || fclose(stream) != 0) abort();
}

__attribute__((destructor)) static void finish(void) { printf("neighbour saw %d reads\n", reads); }
