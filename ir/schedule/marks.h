#ifndef KILN_IR_SCHEDULE_MARKS_H_
#define KILN_IR_SCHEDULE_MARKS_H_

// What Lower leaves for a GPU target to carry out once it knows the shape of
// the block. Each mark is a kEvaluate of a kCall with one of these names.

#include <string_view>

namespace kiln {

// Each thread along a thread axis holds partial results of a reduction in
// private memory; afterwards each holds the whole results.
// Immediates: the axis's LoopKind, and the size of a tuple. Operands: the
// combiner's expressions, and then tuples of scalar loads of the results.
constexpr std::string_view kCombineMark = "combine_across_threads";

// First in the body of a loop: copies into shared memory start some turns
// before they are used. Immediate: how many turns' copies are held at once.
constexpr std::string_view kPipelineMark = "pipeline";

// First in the body of a reduction's loop: matrix instructions do the loop.
constexpr std::string_view kMatrixMark = "tensorize";
// Likewise, with the instructions that four warps execute together.
constexpr std::string_view kWarpgroupMark = "tensorize_warpgroup";

// These two are made by TensorBox::ToCall, in ir/lower/tensor_box.h.
// The box fills a shared buffer. Last operand: a load of that buffer's first
// element. Last immediate: how many turns' copies are held at once.
constexpr std::string_view kBoxMark = "copy_box";
// Not evaluated but stored, to the element that is the box, under a mask that
// only keeps it inside the array. Its value is its last operand.
constexpr std::string_view kResultMark = "result";

}  // namespace kiln

#endif  // KILN_IR_SCHEDULE_MARKS_H_
