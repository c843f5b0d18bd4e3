# `./dev fuzz` builds these as programs. Any other build only checks that they compile.
function(add_fuzzer name)
  if(TILEWRIGHT_FUZZ)
    add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
    target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cpp)
  endif()
endfunction()

add_fuzzer(arrays tilewright_runner tilewright_runtime_static)
add_fuzzer(library tilewright_runtime_static)
add_fuzzer(model tilewright)
