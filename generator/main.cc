#include <iostream>

#include "generator/cli/cli.h"

int main(int argc, char** argv) {
  return kiln::RunCli({argv + 1, argv + argc}, std::cout, std::cerr);
}
