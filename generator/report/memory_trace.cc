#include "generator/report/memory_trace.h"

#include <cstddef>
#include <vector>

namespace kiln {

bool MemoryTrace::Piece::Overlaps(const Piece& other) const {
  return space == other.space && index == other.index &&
         offset < other.offset + other.bytes && other.offset < offset + bytes;
}

std::vector<size_t> MemoryTrace::Add(const std::vector<Touch>& touches) {
  const size_t now = actions_++;
  const auto piece_of = [&](const Touch& touch) {
    // An offset that moves with a loop covers the places of all its turns.
    const auto [least, most] = touch.address.offset.bounds();
    return Piece{{touch.name, least, most - least + touch.bytes, now, now,
                  touch.kind == Touch::kBorrows},
                 touch.address.space,
                 touch.address.index};
  };
  std::vector<size_t> producers;
  for (const Touch& touch : touches) {
    if (touch.kind != Touch::kReads) continue;
    const Piece read = piece_of(touch);
    for (const size_t i : intact_) {
      if (!pieces_[i].Overlaps(read)) continue;
      pieces_[i].last = now;
      producers.push_back(pieces_[i].first);
    }
  }
  for (const Touch& touch : touches) {
    if (touch.kind == Touch::kReads || touch.bytes == 0) continue;
    const Piece& written = pieces_.emplace_back(piece_of(touch));
    std::erase_if(intact_,
                  [&](size_t i) { return pieces_[i].Overlaps(written); });
    if (!written.temporary) intact_.push_back(pieces_.size() - 1);
  }
  return producers;
}

void MemoryTrace::Repeat(size_t first) {
  for (const size_t i : intact_) {
    Piece& piece = pieces_[i];
    if (piece.first < first && piece.last >= first) piece.last = actions_ - 1;
  }
}

std::vector<Occupancy> MemoryTrace::workspace() const {
  std::vector<Occupancy> uses;
  for (const Piece& piece : pieces_) {
    if (piece.space == Address::Space::kWorkspace) uses.push_back(piece);
  }
  return uses;
}

}  // namespace kiln
