# libtilewright_runtime and tilewright-run. Their dependencies are header-only, so that a bare cross
# compiler builds them.

require_header(dlpack/dlpack.h libdlpack-dev)
require_header(nlohmann/json.hpp nlohmann-json3-dev)
require_header(fmt/format.h libfmt-dev)
require_header(CLI/CLI.hpp libcli11-dev)
require_header(CL/cl.h opencl-c-headers)
require_header(zlib.h zlib1g-dev)
find_package(Threads REQUIRED)

glob_sources(runtime_sources src/support src/runtime)
add_library(tilewright_runtime_objects OBJECT ${runtime_sources})
target_precompile_headers(tilewright_runtime_objects PRIVATE ${standard_headers} <chrono>)
# These run only a few times in a run, and would otherwise be most of the runtime.
glob_sources(device_sources src/runtime/device)
set_source_files_properties(${device_sources} src/runtime/c_api.cpp src/runtime/inputs.cpp
  src/runtime/state.cpp src/runtime/plugins/cblas.cpp src/runtime/plugins/dnnl.cpp src/support/text.cpp
  src/runtime/plugins/dnnl_plan.cpp src/runtime/plugins/regions.cpp
  PROPERTIES COMPILE_OPTIONS -Os SKIP_PRECOMPILE_HEADERS ON)
# These run only while a library loads.
set_source_files_properties(src/runtime/cpu.cpp src/runtime/file_range.cpp src/runtime/library.cpp
  src/runtime/library_header.cpp src/runtime/metadata.cpp src/runtime/thread_count.cpp
  src/runtime/topology.cpp src/runtime/plugins/built_in.cpp src/runtime/plugins/description.cpp
  src/runtime/plugins/dnnl_api.cpp src/runtime/plugins/dnnl_nodes.cpp src/runtime/plugins/plugin.cpp
  src/support/descriptor.cpp src/support/spill.cpp
  PROPERTIES COMPILE_OPTIONS $<IF:$<CXX_COMPILER_ID:Clang>,-Oz,-Os> SKIP_PRECOMPILE_HEADERS ON)

add_library(tilewright_runtime SHARED $<TARGET_OBJECTS:tilewright_runtime_objects>)
target_link_libraries(tilewright_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(tilewright_runtime PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/runtime.map")
set_target_properties(tilewright_runtime PROPERTIES SOVERSION 1)

add_library(tilewright_runtime_static STATIC $<TARGET_OBJECTS:tilewright_runtime_objects>)
target_link_libraries(tilewright_runtime_static PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# A project that enables only C links with a compiler that knows nothing of these.
target_link_libraries(tilewright_runtime_static INTERFACE "$<$<LINK_LANGUAGE:C>:stdc++;m>")
set_target_properties(tilewright_runtime_static PROPERTIES OUTPUT_NAME tilewright_runtime)

# It takes the runtime from whichever library a program links after it.
glob_sources(runner_sources src/runner)
list(REMOVE_ITEM runner_sources src/runner/main.cpp)
add_library(tilewright_runner STATIC ${runner_sources})
target_compile_definitions(tilewright_runner PRIVATE FMT_HEADER_ONLY)
target_precompile_headers(tilewright_runner PRIVATE ${standard_headers} <chrono> <fmt/format.h>)

add_command(tilewright_run_command tilewright-run src/runner/main.cpp)
target_link_libraries(tilewright_run_command PRIVATE tilewright_runner tilewright_runtime_static)
