#include "ir/lower/sort.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <utility>

#include "ir/index.h"
#include "ir/lower/stage_code.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {
namespace {

std::vector<Access> At(const SortLine& line, std::vector<Access> accesses,
                       Expr position) {
  for (Access& access : accesses) {
    access.index = Substitute(access.index, {{line.position, position}});
  }
  return accesses;
}

// Merges each pair of neighbouring sorted runs of `width` elements.
Stmt MergeRuns(const SortLine& line, const std::vector<Access>& from,
               const std::vector<Access>& to, int64_t width) {
  const std::string& name = line.position.name();
  const int64_t most = Bound(line.length);
  const Expr pair = Var(name + ".pair", Index(CeilDiv(most, 2 * width)));
  const Expr step = Var(name + ".step", Index(2 * width));
  const Expr taken = Var(name + ".taken", Index(width + 1));
  const Access counter = {
      .buffer = name + ".count", .type = DType::kI64, .index = Index(0)};

  const Expr start = pair * (2 * width);
  const Expr left = start + taken;
  const Expr right = start + width + step - taken;
  const Expr left_end = Min(start + width, line.length);
  const Expr right_end = Min(start + 2 * width, line.length);
  // A run that is used up is read at a safe place, and not chosen.
  const std::vector<Expr> a = LoadAll(At(line, from, Min(left, left_end - 1)));
  const std::vector<Expr> b =
      LoadAll(At(line, from, Min(right, right_end - 1)));
  Substitution swapped;
  for (int i = 0; i < std::ssize(a); ++i) {
    swapped.emplace_back(Left(i, a[i].type()), b[i]);
    swapped.emplace_back(Right(i, a[i].type()), a[i]);
  }
  const Expr takes_left = Local(name + ".left", DType::kBool);
  std::vector<Expr> chosen;
  for (int i = 0; i < std::ssize(a); ++i) {
    chosen.push_back(Select(takes_left, a[i], b[i]));
  }
  const Stmt move = Let(
      taken, Cast(DType::kIndex, Load(counter)),
      Let(takes_left,
          And(Lt(left, left_end),
              Or(Le(right_end, right), Not(Substitute(line.before, swapped)))),
          Block({StoreAll(At(line, to, start + step), chosen),
                 Store(counter,
                       Load(counter) + Cast(DType::kI64, takes_left))})));
  return For(
      pair, CeilDiv(line.length, 2 * width), LoopKind::kSerial,
      Allocate({counter.buffer, counter.type, 1, Memory::kRegister},
               Block({Store(counter, IntConstant(DType::kI64, 0)),
                      For(step, right_end - start, LoopKind::kSerial, move)})));
}

}  // namespace

Stmt MergeSort(const SortLine& line) {
  const int passes = std::bit_width(
      static_cast<uint64_t>(std::max<int64_t>(Bound(line.length), 1) - 1));
  // The passes go back and forth, and the last must end in the results.
  const std::vector<Access>* from = &line.results;
  const std::vector<Access>* to = &line.spare;
  if (passes % 2 == 1) std::swap(from, to);
  std::vector<Stmt> code = {For(line.position, line.length, LoopKind::kSerial,
                                StoreAll(*from, line.values))};
  for (int pass = 0; pass < passes; ++pass) {
    code.push_back(MergeRuns(line, *from, *to, int64_t{1} << pass));
    std::swap(from, to);
  }
  return Block(std::move(code));
}

}  // namespace kiln
