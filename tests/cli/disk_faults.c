// Preloaded into newkind by injected.rs. It counts the calls that change the disk, and from number FAULT_AT on it
// does what FAULT says: k kills, f fills the disk, r makes it read-only, i interrupts once. It prints the count if
// FAULT is c.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_int calls;

static int fails(void) {
  int call = calls++, at = atoi(getenv("FAULT_AT"));
  char fault = *getenv("FAULT");
  if (fault == 'c' || call < at) return 0;
  if (fault == 'i') {
    if (call == at) kill(getpid(), SIGINT), usleep(20000);
    return 0;
  }
  if (fault == 'k') kill(getpid(), SIGKILL);
  errno = fault == 'f' ? ENOSPC : EROFS;
  return 1;
}

// A shell has its background jobs ignore Ctrl-C, and the tests may be one.
__attribute__((constructor)) static void heed(void) { signal(SIGINT, SIG_DFL); }

__attribute__((destructor)) static void report(void) {
  if (*getenv("FAULT") == 'c') fprintf(stderr, "\n%d", calls);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

// A write that fails has written its first half.
ssize_t write(int file, const void *bytes, size_t count) {
  struct stat about;
  if (file <= 2 || fstat(file, &about) || !S_ISREG(about.st_mode)) return REAL(write)(file, bytes, count);
  ssize_t half = REAL(write)(file, bytes, count / 2);
  return fails() ? -1 : half + REAL(write)(file, (const char *)bytes + half, count - half);
}

int fsync(int file) { (void)file; return fails() ? -1 : 0; }
int rename(const char *from, const char *to) { return fails() ? -1 : REAL(rename)(from, to); }
int unlink(const char *path) { return fails() ? -1 : REAL(unlink)(path); }
int mkdir(const char *path, mode_t mode) { return access(path, F_OK) && fails() ? -1 : REAL(mkdir)(path, mode); }
