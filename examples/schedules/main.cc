// Shows where each library's schedule came from, and that it changes the code
// but not the answer.
#include <cstdio>
#include <fstream>
#include <iterator>
#include <set>
#include <string>
#include <vector>

#include "examples/schedules/fixed.h"
#include "examples/schedules/plain.h"
#include "examples/schedules/tuned.h"
#include "nlohmann/json.hpp"

namespace {

std::string Read(const std::string& name) {
  std::ifstream file("examples/schedules/" + name);
  return {std::istreambuf_iterator<char>(file), {}};
}

struct Library {
  std::string name;
  std::string expected_source;
  decltype(&plain::distances) distances;
};

}  // namespace

int main() {
  const std::vector<float> points(240 * 64, 1);
  const std::vector<float> centres(64 * 256, 3);
  const std::vector<float> expected(240 * 256, 64 * 2);

  bool right = true;
  std::set<std::string> distinct_loops;
  for (const Library& library :
       {Library{"plain", "default", plain::distances},
        Library{"fixed", "fixed", fixed::distances},
        Library{"tuned", "record", tuned::distances}}) {
    std::vector<float> d(expected.size());
    right &= library.distances(points, centres, d, {}).ok() && d == expected;

    std::string loops;
    const auto manifest = nlohmann::json::parse(Read(library.name + ".json"));
    for (const auto& task : manifest["functions"][0]["tasks"]) {
      const std::string target = task["target"];
      const std::string source = task["source"];
      std::printf("%s on %s: %s\n", library.name.c_str(), target.c_str(),
                  source.c_str());
      right &= source == library.expected_source;
      loops += Read(library.name + "." + target + ".loops");
    }
    distinct_loops.insert(loops);
  }
  std::printf("%zu different loop nests\n", distinct_loops.size());
  return right && distinct_loops.size() == 3 ? 0 : 1;
}
