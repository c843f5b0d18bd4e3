# Links for glibc 2.17, and for no other library that a Linux system may lack. The code is compiled
# as ever, since glibc and libstdc++ keep their ABIs. A function that the old glibc lacks is an
# error of the link, and belongs in old_glibc.cpp.

set(prefix ${TILEWRIGHT_WHEEL_LIBRARIES})
set(triple x86_64-conda-linux-gnu)
list(PREPEND CMAKE_PREFIX_PATH ${prefix}) # For LLVM.
add_link_options(--target=${triple} --gcc-toolchain=${prefix} --sysroot=${prefix}/${triple}/sysroot
  -L${prefix}/lib -fuse-ld=lld -s LINKER:--wrap=posix_spawnattr_setflags)
string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,-z,defs")

# An old system's libstdc++ lacks C++20, so each file gets a copy. It is hidden, or it would mix
# with the one that numpy and PyTorch load.
add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL)
# The unwinder must be the system's libgcc_s, but its newer arithmetic comes from the archive.
set(CMAKE_CXX_STANDARD_LIBRARIES "-lgcc -ldl -Wl,--no-as-needed -lpthread")

# It comes first in each link, which leaves fmt's shared library unneeded.
add_library(tilewright_wheel STATIC cmake/wheel/fmt.cpp cmake/wheel/old_glibc.cpp)
link_libraries($<BUILD_INTERFACE:tilewright_wheel>)
add_link_options(LINKER:--as-needed)
