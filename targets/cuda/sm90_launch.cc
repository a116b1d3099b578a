#include "targets/cuda/sm90_launch.h"

#include <algorithm>

#include "ir/lower/tensor_box.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {

Expr TensorMapOf(Expr instruction) {
  TensorBox box = TensorBox::Of(instruction);
  for (BoxAxis& axis : box.axes) axis.start = Index(0);
  return box.ToCall("tensor_map", DType::kBool, {},
                    {instruction.integers().back()});
}

std::vector<Expr> TensorMapsOf(const Stmt& launch) {
  std::vector<Expr> maps;
  Visit(launch, [&](const StmtNode& node) {
    if (node.kind != StmtKind::kEvaluate ||
        (node.value.name() != kLoadBox && node.value.name() != kStoreBox)) {
      return;
    }
    const Expr map = TensorMapOf(node.value);
    if (std::ranges::count(maps, map) == 0) maps.push_back(map);
  });
  return maps;
}

int64_t RegistersAtLaunch(const Stmt& launch) {
  int64_t registers = 0;
  Visit(launch, [&](const StmtNode& node) {
    if (node.kind == StmtKind::kEvaluate &&
        node.value.name() == kSetRegisters) {
      registers = node.value.integers()[1];
    }
  });
  return registers;
}

bool IsPortable(const Variant& variant) {
  return std::ranges::all_of(EntriesOf(variant), [](const Entry& entry) {
    return TensorMapsOf(entry.body).empty();
  });
}

bool ServesLaterCards(const std::vector<Variant>& variants) {
  const Variant& oldest = *std::ranges::min_element(
      variants, {}, [](const Variant& v) { return v.machine.capability; });
  return IsPortable(oldest) &&
         std::ranges::all_of(EntriesOf(oldest), [](const Entry& entry) {
           return entry.launch.shared.bytes <=
                  Machines().front().block_shared_bytes;
         });
}

}  // namespace kiln::cuda
