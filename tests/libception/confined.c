// confined WAY RULE FILE: adds a seccomp filter, and then reads the file from start to end.
// confined WAY RULE -- COMMAND...: adds it, and then becomes the command.
//
// RULE is the number of a system call to be killed for, or "strict" to be killed for all but those
// that this program makes itself. WAY is how the filter is added.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

// What `opendir` calls.
enum { kFolderStat = __GLIBC_PREREQ(2, 39) ? SYS_fstat : SYS_newfstatat };

static const char* way;
static struct sock_filter steps[32];
static struct sock_fprog filter = {0, steps};
static char buffer[128 << 10];
static struct iovec part = {buffer, sizeof buffer};  // Off the stack, where the shim checks it.
static int file;
static long total;

static int is(const char* name) { return strcmp(way, name) == 0; }

static void add_step(struct sock_filter step) { steps[filter.len++] = step; }

static void add_case(unsigned number, unsigned verdict) {
  add_step((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
  add_step((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, verdict));
}

static void make_filter(const char* rule) {
  const unsigned own[] = {SYS_read,   SYS_readv, SYS_write,     SYS_exit_group, SYS_exit,
                          SYS_openat, SYS_brk,   SYS_getrandom, kFolderStat};
  add_step(
      (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)));
  const int is_strict = strcmp(rule, "strict") == 0;
  for (size_t i = 0; is_strict && i < sizeof own / sizeof *own; ++i) {
    add_case(own[i], SECCOMP_RET_ALLOW);
  }
  if (!is_strict) add_case(atoi(rule), SECCOMP_RET_KILL_PROCESS);
  const unsigned otherwise = is_strict ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ALLOW;
  add_step((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, otherwise));
}

// "unseen" goes straight to libc, as Python's ctypes does.
static int call_prctl(int option, long first, void* second) {
  int (*const direct)(int, ...) = dlsym(dlopen("libc.so.6", RTLD_NOW), "prctl");
  return (is("unseen") ? direct : prctl)(option, first, second, 0L, 0L);
}

static long add_filter(void) {
  if (is("seccomp")) return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter);
  if (is("all_threads")) {
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter);
  }
  if (is("bare_prctl")) return syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
  return call_prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static void confine(void) {
  // Root needs no first step, and so shows that the second is noticed by itself.
  if (add_filter() == 0) return;
  if (errno != EACCES || call_prctl(PR_SET_NO_NEW_PRIVS, 1, NULL) != 0 || add_filter() != 0)
    abort();
}

static void* read_file(void* unused) {
  for (ssize_t got = 1; got > 0; total += got) got = readv(file, &part, 1);
  _exit(write(1, buffer, sprintf(buffer, "read %ld\n", total)) > 0 ? 0 : 2);
  return unused;
}

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  way = argv[1];
  make_filter(argv[2]);
  if (strcmp(argv[3], "--") == 0) {
    confine();
    execvp(argv[4], argv + 4);
    return 127;
  }
  file = open(argv[3], O_RDONLY);
  if (is("all_threads")) {  // For each byte of input: another thread starts to read; the filter.
    pthread_t thread;
    char byte;
    if (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) != 1) return 2;
    pthread_create(&thread, NULL, read_file, NULL);
    if (read(0, &byte, 1) != 1) return 2;
    confine();
    return read(0, &byte, 1) == 1 ? 2 : 3;  // The other thread ends the process first.
  }
  confine();
  if (opendir("/") == NULL) return 2;
  read_file(NULL);
}
