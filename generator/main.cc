#include <cstdlib>
#include <iostream>
#include <new>

#include "generator/cli/cli.h"

int main(int argc, char** argv) {
  std::set_new_handler([] {
    std::cerr << "kiln: error: out of memory\n";
    std::_Exit(1);
  });
  return kiln::RunCli({argv + 1, argv + argc}, std::cout, std::cerr);
}
