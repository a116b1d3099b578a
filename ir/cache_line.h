#ifndef KILN_IR_CACHE_LINE_H_
#define KILN_IR_CACHE_LINE_H_

namespace kiln {

// On every CPU target. Workspaces and their buffers start at multiples of it.
inline constexpr int kCacheLineBytes = 64;

}  // namespace kiln

#endif  // KILN_IR_CACHE_LINE_H_
