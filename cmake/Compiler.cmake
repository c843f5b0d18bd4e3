# libtilewright, which holds the compiler and the runtime, and the tilewright command.

find_package(LLVM 19.1 CONFIG HINTS /usr/lib/llvm-19/lib/cmake/llvm)
find_library(LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS})
find_library(LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS})
if(NOT LLVM_FOUND OR NOT LLD_ELF OR NOT LLD_COMMON)
  message(FATAL_ERROR
    "LLVM 19 or lld is missing. Run `./dev setup`, or install llvm-19-dev and liblld-19-dev.")
endif()
find_package(fmt REQUIRED)
require_header(flatbuffers/flexbuffers.h libflatbuffers-dev)
require_header(protozero/pbf_reader.hpp libprotozero-dev)
require_header(utf8proc.h libutf8proc-dev)

glob_sources(compiler_sources src)
list(FILTER compiler_sources EXCLUDE REGEX "^src/(support|runtime|runner|cli)/")
set(llvm_pattern "^src/codegen/(llvm|link)")
set(llvm_sources ${compiler_sources})
list(FILTER llvm_sources INCLUDE REGEX ${llvm_pattern})
list(FILTER compiler_sources EXCLUDE REGEX ${llvm_pattern})

# TFLite's tables. They are generated while configuring, since clang-tidy runs without a build.
find_program(FLATC flatc)
if(NOT FLATC)
  message(FATAL_ERROR "flatc is missing. Run `./dev setup`, or install flatbuffers-compiler.")
endif()
set(schema ${PROJECT_SOURCE_DIR}/src/import/tflite/schema.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
execute_process(COMMAND ${FLATC} --cpp --scoped-enums --reflect-types -o ${generated}/new ${schema}
  COMMAND_ERROR_IS_FATAL ANY)
configure_file(${generated}/new/schema_generated.h ${generated}/tflite/schema_generated.h COPYONLY)
glob_sources(tflite_sources src/import/tflite)
set_source_files_properties(${tflite_sources} PROPERTIES COMPILE_OPTIONS -isystem${generated})

add_library(tilewright SHARED ${compiler_sources} $<TARGET_OBJECTS:tilewright_runtime_objects>)
target_compile_features(tilewright PUBLIC cxx_std_20)
target_precompile_headers(tilewright PRIVATE ${standard_headers} <fmt/format.h>)
target_link_libraries(tilewright PRIVATE tilewright_runner fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tilewright PRIVATE pcre2-8 utf8proc) # For tokenizers.
add_dependencies(tilewright tilewright_run_command) # Tuning starts it.
target_link_options(tilewright PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions)
target_link_options(tilewright PRIVATE LINKER:--build-id) # The compile cache is keyed by it.

# Only these files see LLVM's headers, which are slow to compile.
add_library(tilewright_llvm OBJECT ${llvm_sources})
target_include_directories(tilewright_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_precompile_headers(tilewright_llvm PRIVATE ${standard_headers} <fmt/format.h>
  <llvm/IR/IRBuilder.h> <llvm/IR/Module.h>)
set(llvm LLVM)
if(TILEWRIGHT_WHEEL_LIBRARIES)
  # LLVM's shared library needs a new libstdc++. lld starts every target.
  llvm_map_components_to_libnames(llvm ${LLVM_TARGETS_TO_BUILD} lto option passes)
  list(TRANSFORM llvm REPLACE .+ "$<LINK_ONLY:\\0>")
endif()
target_link_libraries(tilewright PRIVATE tilewright_llvm ${LLD_ELF} ${LLD_COMMON} ${llvm} z zstd)
# lld::fatal would end the process, so src/codegen/linker.cpp replaces it.
target_link_options(tilewright PRIVATE LINKER:--wrap=_ZN3lld5fatalERKN4llvm5TwineE)

glob_sources(command_sources src/cli)
add_command(tilewright_command tilewright ${command_sources})
target_link_libraries(tilewright_command PRIVATE tilewright_runner tilewright fmt::fmt)

# The library lies in the same place beside the command in the build folder as when installed.
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tilewright_command PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
set_target_properties(tilewright PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${libraries})
