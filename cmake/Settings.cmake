# What every target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Models run in generated code, so -O3 would only lengthen the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# -fPIC in executables too, so that they can share precompiled headers with libraries.
add_compile_options(-fPIC -fno-semantic-interposition -ffunction-sections -fdata-sections
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these falsely inside std::string and std::variant.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
else()
  # Clang raises this inside libstdc++ 12's std::stable_sort.
  add_compile_options(-Wno-deprecated-declarations)
endif()
add_link_options(LINKER:--gc-sections)
if(ANDROID)
  add_link_options(LINKER:-z,max-page-size=16384) # Older NDKs assume pages of 4 KB.
endif()
include_directories(include src)

if(TILEWRIGHT_FUZZ)
  add_compile_options(-g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # ccache needs these settings to cache files that use a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

set(standard_headers <algorithm> <array> <functional> <map> <memory> <optional> <set> <span>
  <string> <unordered_map> <variant> <vector>)

# Sets `result` to the C++ files under the given folders, relative to the current one.
function(glob_sources result)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Declares a program that is built into bin/. Its run path is the same before and after installing,
# since CMake would make room for another with empty entries, which mean the current folder.
function(add_command target name)
  add_executable(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} BUILD_WITH_INSTALL_RPATH ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  install(TARGETS ${target})
endfunction()

# Stops with the name of the package to install if a header-only dependency is missing.
function(require_header header package)
  include(CheckIncludeFileCXX)
  string(MAKE_C_IDENTIFIER "HAVE_${header}" found)
  set(CMAKE_REQUIRED_FLAGS -E)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_include_file_cxx(${header} ${found})
  if(NOT ${found})
    unset(${found} CACHE)
    message(FATAL_ERROR "<${header}> is missing. Run `./dev setup`, or install ${package}.")
  endif()
endfunction()
