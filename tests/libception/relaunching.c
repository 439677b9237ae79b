// relaunching HOW PROGRAM [NAME=VALUE...]: clears its environment but for those variables, and runs
// PROGRAM in one of the ways that the shim wraps. With no arguments, it prints its environment.

#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char* how;

static int is(const char* name) { return strcmp(how, name) == 0; }

int main(int argc, char** argv) {
  if (argc < 3) {
    for (char** entry = environ; *entry != NULL; ++entry) puts(*entry);
    return 0;
  }
  how = argv[1];
  char* const path = argv[2];
  char* const words[] = {path, NULL};
  char** const given = argv + 3;
  clearenv();
  for (char** entry = given; *entry != NULL; ++entry) putenv(*entry);
  if (chdir("/") != 0) return 2;

  char** volatile wild = (char**)8;
  pid_t child = 0;
  if (is("execve")) execve(path, words, given);
  if (is("execv")) execv(path, words);
  if (is("execvp")) execvp(path, words);
  if (is("execvpe")) execvpe(path, words, given);
  if (is("execl")) execl(path, path, NULL);
  if (is("execlp")) execlp(path, path, NULL);
  if (is("execle")) execle(path, path, "one", NULL, given);
  if (is("fexecve")) fexecve(open(path, O_PATH), words, given);
  if (is("execveat")) execveat(open("/", O_PATH), path + 1, words, given, 0);
  if (is("bare_execve")) syscall(SYS_execve, path, words, NULL);
  if (is("bare_execveat")) syscall(SYS_execveat, AT_FDCWD, path, words, given, 0);
  if (is("posix_spawn")) posix_spawn(&child, path, NULL, NULL, words, given);
  if (is("posix_spawnp")) posix_spawnp(&child, path, NULL, NULL, words, given);
  if (is("vfork") && (child = vfork()) == 0) _exit(execve(path, words, given));
  if (is("wild") && execve(path, words, wild) != 0) perror("execve");
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0 ? 0 : 3;
}
