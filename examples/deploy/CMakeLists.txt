# A project of its own, built against an installed Tilewright.
cmake_minimum_required(VERSION 3.25)
project(deploy C CXX)

find_package(tilewright REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE tilewright::runtime_static)

if(TARGET tilewright::tilewright)
  add_executable(compile_and_time compile_and_time.cpp)
  target_link_libraries(compile_and_time PRIVATE tilewright::tilewright)
endif()
