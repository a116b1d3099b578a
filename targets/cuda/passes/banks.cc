#include "targets/cuda/passes/banks.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// `extra` elements after each `row`.
struct Padding {
  int64_t row = 1;
  int64_t extra = 0;

  template <typename T>
  T Move(T index) const {
    return index + FloorDiv(index, row) * extra;
  }
};

// Where the threads of a warp start one access, and the bytes that each moves.
struct Pattern {
  std::vector<int64_t> elements;
  int bytes = 0;
};

Pattern PatternOf(const Grid& grid, const Access& access) {
  const Expr index = Rewrite(access.index, [&](Expr e) {
    const bool is_other =
        (e.Is(Op::kVar) || e.Is(Op::kSize) || e.Is(Op::kCheckedIndex)) &&
        grid.AxesIn(e).none();
    return is_other ? Broadcast(Index(0), e.lanes()) : e;
  });
  Pattern pattern{
      .bytes = std::min(kVectorBytes, access.lanes * ByteSize(access.type))};
  for (int thread = 0; thread < std::min<int64_t>(kWarpSize, grid.size());
       ++thread) {
    pattern.elements.push_back(
        grid.AtThread(index, thread).AsInt().value_or(0));
  }
  return pattern;
}

// Wide accesses are served for a half or a quarter of the warp at a time, and
// each of those takes a cycle for every distinct word in its busiest bank.
int Cycles(const Pattern& pattern, int element_bytes, Padding padding) {
  const size_t together =
      kBanks * kBankBytes / std::max(kBankBytes, pattern.bytes);
  int cycles = 0;
  for (size_t first = 0; first < pattern.elements.size(); first += together) {
    std::set<int64_t> words;
    for (size_t i = first;
         i < std::min(first + together, pattern.elements.size()); ++i) {
      words.insert(padding.Move(pattern.elements[i]) * element_bytes /
                   kBankBytes);
    }
    std::array<int, kBanks> load = {};
    for (const int64_t word : words) ++load[word & (kBanks - 1)];
    cycles += std::ranges::max(load);
  }
  return cycles;
}

Padding ChoosePadding(const Grid& grid, const Buffer& buffer,
                      const std::vector<Access>& accesses) {
  const int size = ByteSize(buffer.type);
  int widest = 1;
  std::set<int64_t> rows;
  std::vector<Pattern> patterns;
  absl::flat_hash_set<std::pair<Expr, int>> seen;
  for (const Access& access : accesses) {
    // Padding must not fall inside a vector.
    if (access.lanes > 1 && (access.stride != Index(1) ||
                             !IsMultiple(access.index, access.lanes))) {
      return {};
    }
    widest = std::max(widest, access.lanes);
    const Linear index = ToLinear(access.index);
    if (!seen.emplace(access.index - index.constant, access.lanes).second) {
      continue;
    }
    patterns.push_back(PatternOf(grid, access));
    for (const Term& term : index.terms) {
      if (grid.AxesIn(term.atom).any()) rows.insert(term.coefficient);
    }
  }
  const auto cost = [&](Padding padding) {
    int cycles = 0;
    for (const Pattern& p : patterns) cycles += Cycles(p, size, padding);
    return cycles;
  };
  Padding best;
  // Long rows waste less, and whole vectors keep rows aligned: ties go to them.
  for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
    for (const int bytes : {16, 32, 8, 4}) {
      const Padding padding{*row, bytes / size};
      if (padding.extra > 0 && 2 * padding.extra <= *row &&
          *row % widest == 0 && padding.extra % widest == 0 &&
          cost(padding) < cost(best)) {
        best = padding;
      }
    }
  }
  return best;
}

Stmt Pad(const Grid& grid, const Stmt& stmt) {
  Stmt padded = MapBody(stmt, [&](const Stmt& s) { return Pad(grid, s); });
  if (stmt->kind != StmtKind::kAllocate ||
      stmt->buffer.memory != Memory::kShared) {
    return padded;
  }
  Buffer buffer = padded->buffer;
  const Stmt& body = padded->body[0];
  const Padding padding =
      ChoosePadding(grid, buffer, AccessesOf(body, buffer.name));
  if (padding.extra == 0) return padded;
  buffer.elements = padding.Move(buffer.elements);
  return Allocate(buffer, MapAccesses(body, buffer.name, [&](Access access) {
                    access.index = padding.Move(access.index);
                    return access;
                  }));
}

}  // namespace

Stmt AvoidBankConflicts(const Grid& grid) { return Pad(grid, grid.body); }

}  // namespace kiln::cuda
