# Uses kiln without Bazel:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=/path/to/unpacked/kiln
cmake_minimum_required(VERSION 3.20)
project(kiln_example CXX)

find_program(KILN kiln REQUIRED)
find_package(Threads REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR}/kernels)
set(generated ${out}/geometry.h ${out}/geometry.o ${out}/kiln_pool.cc
              ${out}/kiln_status.cc ${out}/kiln_workspace.cc)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${KILN} compile geometry.kiln --name=geometry --out=${out} --runtime
          --target=x86-64-v4 --target=x86-64-v3 --target=x86-64-v2
  DEPENDS geometry.kiln ${KILN}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)

add_executable(app app.cc ${generated})
target_compile_features(app PRIVATE cxx_std_17)
target_include_directories(app PRIVATE ${out})
target_link_libraries(app PRIVATE Threads::Threads)
