#include "ir/lower/transpose.h"

#include <algorithm>
#include <bit>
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

// Vector units shuffle cheaply within groups of 16 bytes, and move whole groups
// for free as they load and store. This many lanes, at most, make one group.
int WidestGroup(const Access& column) {
  return std::min(std::max(16 / ByteSize(column.type), 4), column.lanes);
}

int GroupFor(size_t columns) {
  return std::max(static_cast<int>(std::bit_ceil(columns)), 4);
}

// Transposes the square matrix in each group of v.size() lanes.
std::vector<Expr> Transpose(std::vector<Expr> v) {
  const int group = static_cast<int>(v.size());
  const int lanes = v[0].lanes();
  for (int round = 1; round < group; round *= 2) {
    const std::vector<Expr> old = v;
    for (int i = 0; i < group; ++i) {
      std::vector<int64_t> picks;
      picks.reserve(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        picks.push_back(lane % 2 * lanes + lane / group * group +
                        (i % 2 * group + lane % group) / 2);
      }
      v[i] = Shuffle({old[i / 2], old[(i + group) / 2]}, std::move(picks));
    }
  }
  return v;
}

// The first `width` elements of the row that lane `lane` of `column` is in.
Access Row(Access column, int lane, size_t width) {
  column.index = column.index + column.stride * lane;
  column.stride = Index(1);
  column.lanes = GroupFor(width);
  column.active = static_cast<int>(width);
  return column;
}

bool IsColumn(const Access& access, int64_t least_stride) {
  return access.lanes % 4 == 0 && access.mask == Bool(true) &&
         access.stride.AsInt().value_or(least_stride) >= least_stride;
}

// A column, and the statement that first uses it.
struct Use {
  Access access;
  size_t statement = 0;
};

// Divides `uses` into runs of neighbouring columns, from two to a group.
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
      const int64_t group = WidestGroup(use.access);
      const int64_t widest =
          std::min(group, use.access.stride.AsInt().value_or(group));
      if (std::ssize(runs.back()) == widest || !matrix.contains(offset - 1)) {
        runs.emplace_back();
      }
      runs.back().push_back(use);
    }
  }
  std::erase_if(runs, [](const auto& run) { return run.size() < 2; });
  return runs;
}

// One store for short rows that have no gaps between them.
Stmt StoreInterleaved(Access first, std::vector<Expr> columns) {
  const int width = static_cast<int>(columns.size());
  std::vector<int64_t> picks(first.lanes * std::bit_ceil(columns.size()), -1);
  for (int i = 0; i < first.active * width; ++i) {
    picks[i] = i % width * first.lanes + i / width;
  }
  first.stride = Index(1);
  first.lanes = static_cast<int>(picks.size());
  first.active *= width;
  return Store(first, Shuffle(std::move(columns), std::move(picks)));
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
      if (IsColumn(s.access, 2)) stores.push_back({s.access, i});
      for (const Expr e : ExprsOf(s)) {
        for (const Expr load : Collect(e, Op::kLoad)) {
          read.insert(load.name());
          // With shorter strides, whole loads and a shuffle do as well.
          if (IsColumn(AccessOf(load), 4)) loads.push_back({AccessOf(load), i});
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
    const int group = GroupFor(run.size());
    std::vector<Expr> rows(group);
    for (int r = 0; r < group; ++r) {
      std::vector<Expr> groups;
      for (int lane = r; lane < column.lanes; lane += group) {
        groups.push_back(lane < column.active
                             ? Load(Row(column, lane, run.size()))
                             : Broadcast(IntConstant(column.type, 0), group));
      }
      rows[r] = Name(Concat(std::move(groups)), first);
    }
    const std::vector<Expr> columns = Transpose(rows);
    for (size_t c = 0; c < run.size(); ++c) {
      loaded_.emplace_back(Load(run[c].access), Name(columns[c], first));
    }
  }

  void StoreRows(const std::vector<Use>& run) {
    const Access& column = run.front().access;
    const size_t last = std::ranges::max(run, {}, &Use::statement).statement;
    std::vector<Expr> columns;
    for (const Use& use : run) {
      const Expr value = Broadcast(stores_[use.statement]->value, column.lanes);
      columns.push_back(Name(value, use.statement));
      stores_[use.statement] = Block({});
    }
    if (column.stride == Index(std::ssize(run)) &&
        std::ssize(run) * ByteSize(column.type) < 16) {
      stores_[last] = StoreInterleaved(column, std::move(columns));
      return;
    }
    const int group = GroupFor(run.size());
    columns.resize(group, columns[0]);
    std::vector<Expr> rows = Transpose(std::move(columns));
    for (Expr& row : rows) row = Name(row, last);
    std::vector<Stmt> stores;
    stores.reserve(column.active);
    for (int lane = 0; lane < column.active; ++lane) {
      stores.push_back(
          Store(Row(column, lane, run.size()),
                Slice(rows[lane % group], lane - lane % group, group)));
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
