#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <new>

#include "generator/cli/cli.h"

int main(int argc, char** argv) {
  std::set_new_handler([] {
    std::cerr << "kiln: error: out of memory\n";
    std::_Exit(1);
  });
  const int status =
      kiln::RunCli({argv + 1, argv + argc}, std::cout, std::cerr);
  // Taking down the tables of ONNX and LLVM would be a tenth of a small build.
  std::fflush(nullptr);
  std::quick_exit(status);
}
