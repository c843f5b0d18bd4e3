# The runtime and its tests without the compiler, which sanitizers_test.py builds with each sanitizer.
cmake_minimum_required(VERSION 3.25)
project(runtime_tests C CXX)

set(TILEWRIGHT_RUNTIME_ONLY ON)
add_subdirectory(../.. tilewright EXCLUDE_FROM_ALL)
find_package(GTest REQUIRED)

foreach(format IN ITEMS format1 format2)
  add_library(${format} MODULE ../runtime/${format}.c)
  # Like generated code, it follows the ABI without using the C++ types that describe it.
  target_compile_options(${format} PRIVATE -fno-sanitize=function)
endforeach()
add_executable(runtime_tests ../common/scratch.cpp ../runtime/c_api_test.cpp
  ../runtime/library_test.cpp ../runtime/process_test.cpp ../runtime/state_test.cpp
  ../runtime/threads_test.cpp)
add_dependencies(runtime_tests format1 format2)
target_compile_features(runtime_tests PRIVATE cxx_std_20)
target_compile_definitions(runtime_tests PRIVATE FORMAT1_LIBRARY="$<TARGET_FILE:format1>"
  FORMAT2_LIBRARY="$<TARGET_FILE:format2>")
target_compile_options(runtime_tests PRIVATE -Wno-sign-compare)
target_include_directories(runtime_tests PRIVATE .. ../../include ../../src)
target_link_libraries(runtime_tests PRIVATE tilewright_runtime_static GTest::gmock_main)
