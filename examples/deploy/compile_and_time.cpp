// Compiles a model from C++, saves it and prints its latency: compile_and_time MODEL.onnx MODEL.so
#include <tilewright/model.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: compile_and_time MODEL.onnx MODEL.so\n";
    return 2;
  }
  try {
    const tw::Model model = tw::compile(argv[1]);
    model.save(argv[2]);
    std::cout << "median " << model.benchmark().median_ms << " ms\n";
  } catch (const tw::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
