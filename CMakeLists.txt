cmake_minimum_required(VERSION 3.25)
project(tilewright VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
include_directories(include src)

find_package(fmt REQUIRED)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19/lib/cmake/llvm)
find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tilewright SHARED ${sources})
target_include_directories(tilewright SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_directories(tilewright PRIVATE ${LLVM_LIBRARY_DIRS})
target_link_libraries(tilewright PUBLIC fmt::fmt PRIVATE lldELF lldCommon LLVM z zstd)
target_precompile_headers(tilewright PRIVATE <algorithm> <functional> <map> <memory> <optional>
  <set> <span> <string> <unordered_map> <variant> <vector> <fmt/format.h>)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*_test.cpp)
if(test_sources)
  add_executable(tilewright_tests ${test_sources})
  target_link_libraries(tilewright_tests PRIVATE tilewright GTest::gtest_main)
endif()
