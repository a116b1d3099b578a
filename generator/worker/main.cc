// What `kiln tune --runner` starts on the machine that measures.

#include "generator/worker/serve.h"

int main() { kiln::ServeTuner(); }
