// What the README's C++ takes for granted.
#include <vector>

#include "tools/manual/readme.h"
