# Two plug-ins for the same operators, built against an installed Tilewright:
#   cmake -S examples/plugin -B plugins -DCMAKE_PREFIX_PATH=PREFIX && cmake --build plugins
cmake_minimum_required(VERSION 3.25)
project(tilewright_plugins CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(tilewright REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(formula STATIC formula.cpp)
target_link_libraries(formula PRIVATE nlohmann_json::nlohmann_json)

foreach(name interpreter generator)
  add_library(tilewright_${name} MODULE ${name}.cpp)
  target_link_libraries(tilewright_${name} PRIVATE formula tilewright::plugin)
endforeach()
