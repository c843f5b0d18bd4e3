# The extension module. The build folder's python/ is a whole package, for PYTHONPATH.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

glob_sources(sources bindings)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOSTRIP NOMINSIZE ${sources})
target_link_libraries(_core PRIVATE tilewright_runner tilewright fmt::fmt)
target_link_options(_core PRIVATE LINKER:--wrap=__gxx_personality_v0) # See bindings/gil.cpp.
target_link_options(_core PRIVATE LINKER:--wrap=PyErr_SetString) # See bindings/errors.cpp.
target_precompile_headers(_core PRIVATE <nanobind/nanobind.h> ${standard_headers})

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tilewright/[!_]*
  tilewright/_*.py* tilewright/_torch)
foreach(file IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()

# So that `torch.compile` finds the backend there, as it does through an installed wheel's metadata.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tilewright_build-0.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tilewright-build\nVersion: 0\n")
file(WRITE ${metadata}/entry_points.txt
  "[torch_dynamo_backends]\ntilewright = tilewright._torch.backend:compile_graph\n")

if(SKBUILD)
  install(TARGETS _core DESTINATION .)
endif()
