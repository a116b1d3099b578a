#include "targets/cuda/passes/pipeline.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/schedule/marks.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

using Names = std::set<std::string>;

// A loop's body as a list of statements, with its buffers taken out.
struct Turn {
  std::vector<Buffer> buffers;
  std::vector<Stmt> statements;

  void Add(const Stmt& stmt) {
    const bool allocates = stmt->kind == StmtKind::kAllocate;
    if (allocates) buffers.push_back(stmt->buffer);
    if (allocates || stmt->kind == StmtKind::kBlock) {
      for (const Stmt& inner : stmt->body) Add(inner);
    } else if (!IsCall(stmt->value, kPipelineMark)) {
      statements.push_back(stmt);
    }
  }
};

// The buffers that `stmt` writes and does not allocate.
Names WrittenBy(const Stmt& stmt) {
  Names written;
  for (const Stmt& inner : stmt->body) written.merge(WrittenBy(inner));
  if (stmt->kind == StmtKind::kStore) written.insert(stmt->access.buffer);
  if (stmt->kind == StmtKind::kAllocate) written.erase(stmt->buffer.name);
  return written;
}

// The load whose lanes `value` consists of, masked-off ones being zero.
Expr CopiedLoad(Expr value) {
  if (value.Is(Op::kLoad)) return value;
  // Lowering chooses between halves in f32.
  if (value.Is(Op::kCast) && value.arg(0).Is(Op::kSelect)) {
    const std::vector<Expr>& choice = value.arg(0).args();
    value = Select(choice[0], Cast(value.type(), choice[1]),
                   Cast(value.type(), choice[2]));
  }
  if (!value.Is(Op::kSelect) || !value.arg(1).Is(Op::kLoad) ||
      value.arg(2) != Broadcast(Constant(value.type(), 0), value.lanes())) {
    return {};
  }
  Access access = AccessOf(value.arg(1));
  const Expr guard = value.arg(0);
  access.mask =
      And(access.mask, guard.Is(Op::kBroadcast) ? guard.arg(0) : guard);
  return Load(access);
}

class Pipeliner {
 public:
  explicit Pipeliner(const Stmt& launch) : local_(BuffersOf(launch)) {}

  const absl::Status& status() const { return status_; }

  Stmt Expand(const Stmt& stmt) {
    const Stmt inner = MapBody(stmt, [&](const Stmt& s) { return Expand(s); });
    const Expr mark = MarkOf(inner, kPipelineMark);
    return mark ? Pipeline(*inner, mark.integers()[0]) : inner;
  }

  // Starts together the plain copies that fill the outermost shared buffers,
  // and waits only where the first of them is needed.
  Stmt StartEarly(const Stmt& stmt, Names buffers = {}) {
    if (stmt->buffer.memory == Memory::kShared)
      buffers.insert(stmt->buffer.name);
    if (stmt->kind == StmtKind::kAllocate ||
        (stmt->kind == StmtKind::kIf && !stmt->value.node().reads_memory)) {
      return MapBody(stmt,
                     [&](const Stmt& s) { return StartEarly(s, buffers); });
    }
    if (stmt->kind != StmtKind::kBlock) return stmt;
    Turn turn = {.statements = stmt->body};
    for (const std::string& name : buffers) {
      turn.buffers.push_back({.name = name, .memory = Memory::kShared});
    }
    const Stmt plain = Block(TakeCopies(turn));
    rings_ = WrittenBy(plain);
    const Stmt copies = Asynchronous(plain);
    if (copies == plain) return stmt;
    std::vector<Stmt>& rest = turn.statements;
    const auto first = std::ranges::find_if(rest, [&](const Stmt& s) {
      return std::ranges::any_of(Collect(s, Op::kLoad), [&](Expr load) {
        return rings_.contains(load.name());
      });
    });
    rest.insert(first, Issue(kWaitForCopies, {}, {0}));
    return Block({copies, Issue(kCommitCopies), Block(std::move(rest))});
  }

 private:
  Stmt Asynchronous(const Stmt& stmt) const {
    if (stmt->kind != StmtKind::kStore) {
      return MapBody(stmt, [&](const Stmt& s) { return Asynchronous(s); });
    }
    const Access& to = stmt->access;
    const int bytes = to.lanes * ByteSize(to.type);
    const Expr load = CopiedLoad(stmt->value);
    if (!load || local_.contains(load.name()) || !rings_.contains(to.buffer) ||
        (bytes != 4 && bytes != 8 && bytes != kVectorBytes) ||
        !IsAlignedRun(to) || !IsAlignedRun(AccessOf(load))) {
      return stmt;
    }
    return Store(to, Call(std::string(kCopyAsync), to.type, to.lanes, {load}));
  }

  // Removes the statements that fill the turn's buffers from memory that the
  // loop leaves alone, and returns them.
  std::vector<Stmt> TakeCopies(Turn& turn) {
    const Names changed = WrittenBy(Block(turn.statements));
    Names own;
    for (const Buffer& buffer : turn.buffers) {
      if (buffer.memory == Memory::kShared) own.insert(buffer.name);
    }
    const auto is_copy = [&](const Stmt& stmt) {
      const Names written = WrittenBy(stmt);
      return !written.empty() && std::ranges::includes(own, written) &&
             std::ranges::none_of(Collect(stmt, Op::kLoad), [&](Expr load) {
               return changed.contains(load.name());
             });
    };
    // A buffer that other statements write too, as sums are, is no slice.
    for (const Stmt& stmt : turn.statements) {
      if (is_copy(stmt)) continue;
      for (const std::string& name : WrittenBy(stmt)) own.erase(name);
    }
    const auto end =
        std::ranges::stable_partition(turn.statements, is_copy).begin();
    std::vector<Stmt> copies(turn.statements.begin(), end);
    turn.statements.erase(turn.statements.begin(), end);
    return copies;
  }

  Stmt Pipeline(const StmtNode& loop, int64_t depth) {
    Turn turn;
    turn.Add(loop.body[0]);
    // The lives of a buffer would overlap once the allocations were taken out.
    for (const Buffer& buffer : turn.buffers) {
      int lives = 0;
      Visit(loop.body[0], [&](const StmtNode& s) {
        lives += s.kind == StmtKind::kAllocate && s.buffer.name == buffer.name
                     ? 1
                     : 0;
      });
      if (lives == 1) continue;
      status_.Update(absl::InvalidArgumentError(
          absl::StrCat("cannot pipeline ", loop.var.name(), ": `", buffer.name,
                       "` is computed more than once in each turn")));
    }
    Stmt copies = Block(TakeCopies(turn));
    Stmt rest = Block(turn.statements);
    rings_ = WrittenBy(copies);
    if (rings_.empty()) {
      status_.Update(absl::InvalidArgumentError(
          absl::StrCat("cannot pipeline ", loop.var.name(),
                       ": its turns do not start by filling shared memory")));
    }
    for (Buffer& buffer : turn.buffers) {
      if (!rings_.contains(buffer.name)) {
        rest = Allocate(buffer, rest);
        continue;
      }
      const int64_t slot =
          RoundUp(buffer.elements, kVectorBytes / ByteSize(buffer.type));
      buffer.elements = depth * slot;
      for (Stmt* part : {&copies, &rest}) {
        *part = MapAccesses(*part, buffer.name, [&](Access access) {
          access.index = access.index + Mod(loop.var, depth) * slot;
          return access;
        });
      }
    }
    copies = Asynchronous(copies);

    // A group is closed even if it is empty, so that counts hold to the end.
    const auto start = [&](Expr at) {
      return Block({If(Lt(at, loop.value), Replace(copies, loop.var, at)),
                    Issue(kCommitCopies)});
    };
    const Expr early = Var(loop.var.name() + ".early", Index(depth - 1));
    const Stmt wait = Issue(kWaitForCopies, {}, {depth - 2});
    Stmt stmt =
        Block({For(early, early.arg(0), LoopKind::kSerial, start(early)),
               For(loop.var, loop.value, LoopKind::kSerial,
                   Block({wait, start(loop.var + (depth - 1)), rest}))});
    for (const Buffer& buffer : turn.buffers) {
      if (rings_.contains(buffer.name)) stmt = Allocate(buffer, stmt);
    }
    return stmt;
  }

  const std::map<std::string, Buffer>
      local_;    // every buffer that is not global
  Names rings_;  // of the loop being pipelined
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Stmt> PipelineCopies(const Grid& grid) {
  Pipeliner pipeliner(grid.body);
  Stmt body = pipeliner.Expand(grid.body);
  if (!pipeliner.status().ok()) return pipeliner.status();
  return pipeliner.StartEarly(body);
}

}  // namespace kiln::cuda
