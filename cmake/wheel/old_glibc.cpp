// What Tilewright needs of glibc that 2.17 lacks.
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/// From 2.32. It lets libstdc++ skip atomic operations, and may always be false.
char is_single_threaded asm("__libc_single_threaded") = 0;

/// From 2.27. Linux has had the call since 3.17.
extern "C" int memfd_create(const char* name, unsigned flags) noexcept {
  return static_cast<int>(syscall(SYS_memfd_create, name, flags));
}

int usual_set_flags(posix_spawnattr_t*, short) asm("__real_posix_spawnattr_setflags");
int set_known_flags(posix_spawnattr_t*, short) asm("__wrap_posix_spawnattr_setflags");

/// POSIX_SPAWN_SETSID is from 2.26. Before that, the child gets only a process group of its own.
int set_known_flags(posix_spawnattr_t* attributes, short flags) {
  if (usual_set_flags(attributes, flags) == 0) return 0;
  constexpr int instead = POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_USEVFORK;
  return usual_set_flags(attributes, static_cast<short>((flags & ~POSIX_SPAWN_SETSID) | instead));
}
