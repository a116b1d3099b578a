#include "targets/cuda/passes/results.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/schedule/marks.h"
#include "ir/visit.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

// A warp stores this many rows at once. Its threads each hold two of them.
constexpr int64_t kRows = 16;
// A warp fills one box while TMA reads another.
constexpr int64_t kMostStaged = 2;

struct Result {
  Expr condition;  // for all results alike
  Access access;
  TensorBox element;
  Expr value;
};

std::optional<Result> ResultOf(const Stmt& stmt) {
  const bool guarded = stmt->kind == StmtKind::kIf && IsEmpty(stmt->body[1]);
  const StmtNode& store = guarded ? *stmt->body[0] : *stmt;
  if (!IsCall(store.value, kResultMark)) return std::nullopt;
  return Result{guarded ? stmt->value : Bool(true), store.access,
                TensorBox::Of(store.value), store.value.args().back()};
}

Stmt StoreDirectly(std::span<const Result> results) {
  std::vector<Stmt> stores;
  for (size_t i = 0; i < results.size(); ++i) {
    Access access = results[i].access;
    Expr value = results[i].value;
    if (i + 1 < results.size() && IsMultiple(access.index, 2) &&
        results[i + 1].access.index == access.index + 1 &&
        results[i + 1].access.mask == access.mask) {
      access.lanes = access.active = 2;
      value = SideBySide({value, results[++i].value});
    }
    stores.push_back(Store(access, value));
  }
  return Block(std::move(stores));
}

// The results of one thread, if they are rows of a matrix instruction's sums.
class Stager {
 public:
  Stager(const Grid& grid, std::span<const Result> results)
      : grid_(grid),
        lane_(grid.Lane()),
        results_(results),
        type_(results[0].value.type()),
        size_(ByteSize(type_)) {}

  // Null if TMA cannot store them.
  Stmt Stage(Transfers& transfers) {
    if (!FindBoxes()) return nullptr;
    const int64_t count = std::ssize(boxes_);
    const int64_t staged = std::min(count, kMostStaged);
    Buffer buffer{absl::StrCat("staging", transfers.staging.size()), type_,
                  kRows * width_, Memory::kShared};
    std::vector<Stmt> steps;
    for (int64_t i = 0; i < count; ++i) {
      const BoxLayout layout(boxes_[i], buffer);
      const Expr offset =
          (grid_.warp() * staged + i % staged) * layout.buffer().elements;
      // How many stores were started after the last one from this place, which
      // may have been for the tile before.
      const int64_t newer =
          i >= staged ? staged - 1 : (count - 1 - i) % staged + i;
      const Expr first = Eq(lane_, 0);
      steps.push_back(
          Block({If(first, Issue(kWaitForBoxes, {}, {newer})), Issue(kSyncWarp),
                 Fill(layout, offset, i), Issue(kFenceProxy), Issue(kSyncWarp),
                 If(first, layout.Move(kStoreBox, offset))}));
    }
    buffer = BoxLayout(boxes_[0], buffer).buffer();
    buffer.elements *= grid_.warps() * staged;
    transfers.staging.push_back(buffer);
    transfers.asides.push_back(Block(std::move(steps)));

    // All values come first, so that their loads are under way together.
    return values_.Around(
        Issue(kAsideMark, values_.names(), {std::ssize(transfers.asides) - 1}));
  }

 private:
  Expr At(Expr e, Expr lane) const { return grid_.AtLane(e, lane); }
  const Result& ResultAt(int64_t row, int64_t column) const {
    return results_[row * columns_ + column];
  }

  // Whether each row has two of every 8 columns, as an instruction's sums do.
  bool FindColumns() {
    const auto row_of = [](const Result& result) {
      std::vector<Expr> starts;
      for (const BoxAxis& axis : result.element.axes) {
        starts.push_back(axis.start);
      }
      starts.erase(starts.begin());
      return starts;
    };
    const int64_t count = std::ssize(results_);
    while (columns_ < count &&
           row_of(results_[columns_]) == row_of(results_[0])) {
      ++columns_;
    }
    const Expr left = At(results_[0].element.axes[0].start, Index(0));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t c = i % columns_;
      if (row_of(results_[i]) != row_of(results_[i - c]) ||
          results_[i].element.axes[0].start !=
              left + c / 2 * 8 + 2 * Mod(lane_, 4) + c % 2) {
        return false;
      }
    }
    return columns_ % 2 == 0 && count % (2 * columns_) == 0;
  }

  // The box of the 16 rows that the warp's rows `row` and `row` + 1 make.
  std::optional<TensorBox> BoxOfRows(int64_t row) const {
    const Expr t = Var("results.t", Index(4));
    TensorBox box = ResultAt(row, 0).element;
    for (BoxAxis& axis : box.axes) axis.start = At(axis.start, Index(0));
    int64_t inside = 1;
    for (size_t a = 1; a < box.axes.size(); ++a) {
      BoxAxis& axis = box.axes[a];
      std::vector<int64_t> offsets;
      for (int64_t r = 0; r < kRows; ++r) {
        const Expr start = ResultAt(row + r / 8, 0).element.axes[a].start;
        offsets.push_back(
            (At(start, r % 8 * 4 + t) - axis.start).AsInt().value_or(-1));
      }
      axis.length = std::max<int64_t>(std::ranges::max(offsets) + 1, 1);
      for (int64_t r = 0; r < kRows; ++r) {
        if (offsets[r] != r / inside % axis.length) return std::nullopt;
      }
      inside *= axis.length;
    }
    return inside == kRows ? std::optional(box) : std::nullopt;
  }

  bool FindBoxes() {
    if (results_[0].element.axes.size() < 2 || !FindColumns() || size_ > 4 ||
        type_ == DType::kBool) {
      return false;
    }
    const int64_t length = 4 * columns_;
    for (const int64_t bytes : {32, 64, 128}) {
      if (length * size_ % bytes == 0) width_ = bytes / size_;
    }
    // TMA would write past the end of a row, up to a multiple of 16 bytes.
    if (width_ == 0 ||
        !IsMultiple(results_[0].element.axes[0].extent * size_, kVectorBytes)) {
      return false;
    }
    for (int64_t row = 0; row * columns_ < std::ssize(results_); row += 2) {
      std::optional<TensorBox> box = BoxOfRows(row);
      if (!box) return false;
      box->axes[0].length = width_;
      for (int64_t left = 0; left < length; left += width_) {
        if (!box->Check().ok()) return false;
        boxes_.push_back(*box);
        box->axes[0].start = box->axes[0].start + width_;
      }
    }
    return true;
  }

  // A name for the values of some groups of 8 columns, in two rows each.
  Expr Name(int64_t row, int64_t group, int64_t groups) {
    std::vector<Expr> values;
    for (int64_t i = 0; i < 4 * groups; ++i) {
      values.push_back(
          ResultAt(row + i / 2 % 2, 2 * (group + i / 4) + i % 2).value);
    }
    return values_.Name(SideBySide(std::move(values)));
  }

  Stmt Fill(const BoxLayout& layout, Expr offset, int64_t box) {
    const int64_t across = 4 * columns_ / width_;
    const auto place = [&](Expr row, Expr column, int lanes) {
      return Access{layout.buffer().name, type_, lanes,
                    offset + layout.Swizzled(row * width_ + column)};
    };
    const int64_t groups = size_ == 2 ? 2 : 1;
    std::vector<Stmt> stores;
    for (int64_t column = 0; column < width_; column += 8 * groups) {
      const Expr values =
          Name(box / across * 2, (box % across * width_ + column) / 8, groups);
      if (size_ == 2) {
        const Access row =
            place(Mod(lane_, 16), column + FloorDiv(lane_, 16) * 8, 1);
        stores.push_back(Issue(kStoreMatrices, {Load(row), values}));
        continue;
      }
      for (int half = 0; half < 2; ++half) {
        stores.push_back(Store(
            place(FloorDiv(lane_, 4) + 8 * half, column + 2 * Mod(lane_, 4), 2),
            Slice(values, 2 * half, 2)));
      }
    }
    return Block(std::move(stores));
  }

  const Grid& grid_;
  const Expr lane_;
  const std::span<const Result> results_;
  const DType type_;
  const int size_;
  int64_t columns_ = 0;  // of a thread
  int64_t width_ = 0;    // of a box
  std::vector<TensorBox> boxes_;
  Locals values_{"results"};
};

// Whether the launch reads `buffer`, which TMA would not be ordered with.
bool IsRead(const Stmt& launch, const std::string& buffer) {
  const auto without_marks = [](Expr e) {
    return IsCall(e, kResultMark) ? e.args().back() : e;
  };
  return std::ranges::count(Collect(MapExprs(launch, without_marks), Op::kLoad),
                            buffer, &Expr::name) > 0;
}

Stmt Expand(const Grid& grid, const Stmt& stmt, Transfers* transfers) {
  if (stmt->kind != StmtKind::kBlock) {
    if (const std::optional<Result> alone = ResultOf(stmt)) {
      return If(alone->condition, StoreDirectly({&*alone, 1}));
    }
    return MapBody(stmt,
                   [&](const Stmt& s) { return Expand(grid, s, transfers); });
  }
  std::vector<Stmt> body;
  for (size_t i = 0; i < stmt->body.size();) {
    std::vector<Result> run;
    for (; i < stmt->body.size(); ++i) {
      std::optional<Result> next = ResultOf(stmt->body[i]);
      if (!next ||
          (!run.empty() && next->access.buffer != run[0].access.buffer)) {
        break;
      }
      run.push_back(*std::move(next));
    }
    if (run.empty()) {
      body.push_back(Expand(grid, stmt->body[i++], transfers));
      continue;
    }
    const Stmt staged =
        transfers == nullptr || IsRead(grid.body, run[0].access.buffer)
            ? nullptr
            : Stager(grid, run).Stage(*transfers);
    body.push_back(If(run[0].condition, staged ? staged : StoreDirectly(run)));
  }
  return Block(std::move(body));
}

}  // namespace

Stmt StoreResults(const Grid& grid, Transfers* transfers) {
  return Expand(grid, grid.body, transfers);
}

}  // namespace kiln::cuda
