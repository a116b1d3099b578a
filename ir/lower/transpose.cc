#include "ir/lower/transpose.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Vector units shuffle cheaply within groups of four lanes, and move whole
// groups for free as they load and store.
constexpr int kGroup = 4;
using Quad = std::array<Expr, kGroup>;

// Lanes `picks` of each group of a, then b.
Expr ShuffleGroups(Expr a, Expr b, const std::array<int, kGroup>& picks) {
  std::vector<int64_t> lanes;
  for (int first = 0; first < a.lanes(); first += kGroup) {
    for (const int pick : picks) {
      lanes.push_back(first + pick % kGroup + pick / kGroup * a.lanes());
    }
  }
  return Shuffle({a, b}, std::move(lanes));
}

// Transposes the 4 x 4 matrix in each group of lanes.
Quad Transpose(const Quad& v) {
  const Expr low01 = ShuffleGroups(v[0], v[1], {0, 4, 1, 5});
  const Expr high01 = ShuffleGroups(v[0], v[1], {2, 6, 3, 7});
  const Expr low23 = ShuffleGroups(v[2], v[3], {0, 4, 1, 5});
  const Expr high23 = ShuffleGroups(v[2], v[3], {2, 6, 3, 7});
  return {ShuffleGroups(low01, low23, {0, 1, 4, 5}),
          ShuffleGroups(low01, low23, {2, 3, 6, 7}),
          ShuffleGroups(high01, high23, {0, 1, 4, 5}),
          ShuffleGroups(high01, high23, {2, 3, 6, 7})};
}

// The first `width` elements of the row that lane `lane` of `column` is in.
Access Row(Access column, int lane, int width) {
  column.index = column.index + column.stride * lane;
  column.stride = Index(1);
  column.lanes = kGroup;
  column.active = width;
  return column;
}

bool IsColumn(const Access& access) {
  const int64_t stride = access.stride.AsInt().value_or(kGroup);
  return access.lanes % kGroup == 0 && access.mask == Bool(true) && stride > 2;
}

// A column, and the statement that first uses it.
struct Use {
  Access access;
  size_t statement = 0;
};

// Divides `uses` into runs of two to four neighbouring columns.
std::vector<std::vector<Use>> Neighbours(const std::vector<Use>& uses) {
  std::vector<Expr> matrices;
  std::vector<std::map<int64_t, Use>> columns;
  for (const Use& use : uses) {
    Access matrix = use.access;
    const int64_t offset = ToLinear(matrix.index).constant;
    matrix.index = matrix.index - offset;
    const size_t i =
        std::ranges::find(matrices, Load(matrix)) - matrices.begin();
    if (i == matrices.size()) {
      matrices.push_back(Load(matrix));
      columns.emplace_back();
    }
    columns[i].emplace(offset, use);
  }
  std::vector<std::vector<Use>> runs;
  for (const std::map<int64_t, Use>& matrix : columns) {
    runs.emplace_back();
    for (const auto& [offset, use] : matrix) {
      const int64_t widest =
          std::min<int64_t>(kGroup, use.access.stride.AsInt().value_or(kGroup));
      if (std::ssize(runs.back()) == widest || !matrix.contains(offset - 1)) {
        runs.emplace_back();
      }
      runs.back().push_back(use);
    }
  }
  std::erase_if(runs, [](const auto& run) { return run.size() < 2; });
  return runs;
}

// Rewrites one run of stores with no other statement between them.
class Transposer {
 public:
  Transposer(std::vector<Stmt> stores, int& names)
      : stores_(std::move(stores)), lets_(stores_.size()), names_(names) {}

  Stmt Run() && {
    std::vector<Use> loads;
    std::vector<Use> stores;
    std::set<std::string> read;
    std::set<std::string> written;
    for (size_t i = 0; i < stores_.size(); ++i) {
      const StmtNode& s = *stores_[i];
      written.insert(s.access.buffer);
      if (IsColumn(s.access)) stores.push_back({s.access, i});
      for (const Expr e : ExprsOf(s)) {
        for (const Expr load : Collect(e, Op::kLoad)) {
          read.insert(load.name());
          if (IsColumn(AccessOf(load))) loads.push_back({AccessOf(load), i});
        }
      }
    }
    // Accesses move, so they must be to buffers that nothing else here touches.
    std::erase_if(loads, [&](const Use& u) {
      return written.contains(u.access.buffer) ||
             u.access.index.node().reads_memory;
    });
    std::erase_if(stores, [&](const Use& u) {
      return read.contains(u.access.buffer) ||
             u.access.index.node().reads_memory;
    });
    for (const std::vector<Use>& run : Neighbours(loads)) LoadRows(run);
    for (Stmt& s : stores_) {
      if (loaded_.empty()) break;
      s = MapExprs(s, [&](Expr e) { return Substitute(e, loaded_); });
    }
    for (const std::vector<Use>& run : Neighbours(stores)) StoreRows(run);

    Stmt result = Block({});
    for (size_t i = stores_.size(); i-- > 0;) {
      result = Block({stores_[i], result});
      for (size_t j = lets_[i].size(); j-- > 0;) {
        result = Let(lets_[i][j].first, lets_[i][j].second, result);
      }
    }
    return result;
  }

 private:
  Expr Name(Expr value, size_t statement) {
    const Expr local =
        Local(absl::StrCat("tile.", names_++), value.type(), value.lanes());
    lets_[statement].emplace_back(local, value);
    return local;
  }

  void LoadRows(const std::vector<Use>& run) {
    const Access& column = run.front().access;
    const size_t first = std::ranges::min(run, {}, &Use::statement).statement;
    Quad rows;
    for (int r = 0; r < kGroup; ++r) {
      std::vector<Expr> groups;
      for (int lane = r; lane < column.lanes; lane += kGroup) {
        groups.push_back(
            lane < column.active
                ? Load(Row(column, lane, static_cast<int>(run.size())))
                : Broadcast(IntConstant(column.type, 0), kGroup));
      }
      rows[r] = Name(Concat(std::move(groups)), first);
    }
    const Quad columns = Transpose(rows);
    for (size_t c = 0; c < run.size(); ++c) {
      loaded_.emplace_back(Load(run[c].access), Name(columns[c], first));
    }
  }

  void StoreRows(const std::vector<Use>& run) {
    const Access& column = run.front().access;
    const size_t last = std::ranges::max(run, {}, &Use::statement).statement;
    Quad columns;
    for (size_t c = 0; c < kGroup; ++c) {
      if (c >= run.size()) {
        columns[c] = columns[0];
        continue;
      }
      const size_t statement = run[c].statement;
      columns[c] = Name(stores_[statement]->value, statement);
      stores_[statement] = Block({});
    }
    Quad rows = Transpose(columns);
    for (Expr& row : rows) row = Name(row, last);
    std::vector<Stmt> stores;
    stores.reserve(column.active);
    for (int lane = 0; lane < column.active; ++lane) {
      stores.push_back(
          Store(Row(column, lane, static_cast<int>(run.size())),
                Slice(rows[lane % kGroup], lane - lane % kGroup, kGroup)));
    }
    stores_[last] = Block(std::move(stores));
  }

  std::vector<Stmt> stores_;
  std::vector<Substitution> lets_;  // what comes before each of them
  Substitution loaded_;
  int& names_;
};

Stmt Convert(const Stmt& stmt, int& names) {
  if (stmt->kind == StmtKind::kStore) return Transposer({stmt}, names).Run();
  if (stmt->kind != StmtKind::kBlock) {
    return MapBody(stmt, [&](const Stmt& s) { return Convert(s, names); });
  }
  std::vector<Stmt> body;
  std::vector<Stmt> stores;
  for (const Stmt& s : stmt->body) {
    if (s->kind == StmtKind::kStore) {
      stores.push_back(s);
      continue;
    }
    body.push_back(Transposer(std::exchange(stores, {}), names).Run());
    body.push_back(Convert(s, names));
  }
  body.push_back(Transposer(std::move(stores), names).Run());
  return Block(std::move(body));
}

}  // namespace

Stmt TransposeInRegisters(const Stmt& stmt) {
  int names = 0;
  return Convert(stmt, names);
}

}  // namespace kiln
