# Each folder that holds a *_test.cpp becomes one executable, <folder>_tests. What several of them
# need lives in common/.

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

glob_sources(common_sources common)
add_library(test_common STATIC ${common_sources})
target_include_directories(test_common PUBLIC .)
# Tests spend their time in the library, and compile much sooner without optimisation.
target_compile_options(test_common PUBLIC -O0)
target_link_libraries(test_common PUBLIC tilewright_runner tilewright fmt::fmt GTest::gmock_main
  rapidcheck)
target_precompile_headers(test_common PRIVATE ${standard_headers} <fmt/format.h> <gmock/gmock.h>
  <random>)

file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  glob_sources(sources ${folder})
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE test_common)
  target_precompile_headers(${folder}_tests REUSE_FROM test_common)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 TIMEOUT 1200)
endforeach()

foreach(format IN ITEMS format1 format2)
  add_library(${format} MODULE runtime/${format}.c)
  set_target_properties(${format} PROPERTIES PREFIX "")
  add_dependencies(runtime_tests ${format})
endforeach()
set_source_files_properties(runtime/state_test.cpp
  PROPERTIES COMPILE_DEFINITIONS FORMAT2_LIBRARY="$<TARGET_FILE:format2>")
set_source_files_properties(runtime/c_api_test.cpp runtime/library_test.cpp
  runtime/process_test.cpp
  PROPERTIES COMPILE_DEFINITIONS FORMAT1_LIBRARY="$<TARGET_FILE:format1>")

set_source_files_properties(import/operator_table_test.cpp
  PROPERTIES COMPILE_DEFINITIONS OPERATOR_PAGE="${PROJECT_SOURCE_DIR}/docs/onnx-operators.md")

add_executable(blur_example ../examples/blur.cpp)
target_link_libraries(blur_example PRIVATE tilewright)

add_subdirectory(fuzz)
