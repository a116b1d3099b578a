#include "targets/cpu/support.h"

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "runtime/kiln_abi.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {
namespace {

static_assert(offsetof(kiln_context, threads) == 0 &&
              offsetof(kiln_context, parallel_for) == 8 &&
              offsetof(kiln_context, user) == 16);

// Each slot owns a contiguous share of the turns, so that it meets the same
// data in every region. It takes them a sixteenth at a time, through a counter
// on a cache line of its own. Then it helps the next three slots, which evens
// out unequal turns and threads that start late.
constexpr std::string_view kParallel = R"(
%context = type { i32, ptr, ptr }
; run, closure, turns, count, chunk, counters
%job = type { ptr, ptr, i64, i64, i64, ptr }
%line = type [8 x i64]

define internal void @kiln.parallel(ptr %context, i64 %slots, i64 %turns,
                                    ptr %run, ptr %closure) #0 {
start:
  %job = alloca %job, align 64
  %most = call i64 @llvm.smin.i64(i64 %slots, i64 %turns)
  %none = icmp eq ptr %context, null
  br i1 %none, label %alone, label %ask
ask:
  %threads32 = load i32, ptr %context
  %threads = sext i32 %threads32 to i64
  %count = call i64 @llvm.smin.i64(i64 %most, i64 %threads)
  %several = icmp sgt i64 %count, 1
  br i1 %several, label %prepare, label %alone
alone:
  call void %run(ptr %closure, i64 0, i64 0, i64 %turns)
  ret void
prepare:
  %counters = alloca %line, i64 %count, align 64
  br label %reset
reset:
  %slot = phi i64 [0, %prepare], [%next, %reset]
  %counter = getelementptr %line, ptr %counters, i64 %slot
  store i64 0, ptr %counter
  %next = add i64 %slot, 1
  %more = icmp ne i64 %next, %count
  br i1 %more, label %reset, label %fork
fork:
  %pieces = mul i64 %count, 16
  %piece = udiv i64 %turns, %pieces
  %chunk = call i64 @llvm.umax.i64(i64 %piece, i64 1)
  %job0 = insertvalue %job poison, ptr %run, 0
  %job1 = insertvalue %job %job0, ptr %closure, 1
  %job2 = insertvalue %job %job1, i64 %turns, 2
  %job3 = insertvalue %job %job2, i64 %count, 3
  %job4 = insertvalue %job %job3, i64 %chunk, 4
  %job5 = insertvalue %job %job4, ptr %counters, 5
  store %job %job5, ptr %job
  %fields = load %context, ptr %context
  %parallel_for = extractvalue %context %fields, 1
  %user = extractvalue %context %fields, 2
  %count32 = trunc i64 %count to i32
  call void %parallel_for(ptr %user, i32 %count32, ptr @kiln.slot, ptr %job)
  ret void
}

define internal void @kiln.slot(ptr %job, i32 %slot32) #0 {
start:
  %fields = load %job, ptr %job
  %run = extractvalue %job %fields, 0
  %closure = extractvalue %job %fields, 1
  %turns = extractvalue %job %fields, 2
  %count = extractvalue %job %fields, 3
  %chunk = extractvalue %job %fields, 4
  %counters = extractvalue %job %fields, 5
  %slot = zext i32 %slot32 to i64
  %shares = call i64 @llvm.umin.i64(i64 %count, i64 4)
  br label %share
share:
  %visited = phi i64 [0, %start], [%next, %exhausted]
  %ahead = add i64 %slot, %visited
  %owner = urem i64 %ahead, %count
  %counter = getelementptr %line, ptr %counters, i64 %owner
  %from = mul i64 %owner, %turns
  %to = add i64 %from, %turns
  %first = udiv i64 %from, %count
  %limit = udiv i64 %to, %count
  br label %take
take:
  %taken = atomicrmw add ptr %counter, i64 %chunk monotonic
  %begin = add i64 %first, %taken
  %any = icmp slt i64 %begin, %limit
  br i1 %any, label %work, label %exhausted
work:
  %past = add i64 %begin, %chunk
  %end = call i64 @llvm.smin.i64(i64 %past, i64 %limit)
  call void %run(ptr %closure, i64 %slot, i64 %begin, i64 %end)
  %left = icmp slt i64 %past, %limit
  br i1 %left, label %take, label %exhausted
exhausted:
  %next = add i64 %visited, 1
  %more = icmp ne i64 %next, %shares
  br i1 %more, label %share, label %done
done:
  ret void
}

attributes #0 = { nounwind uwtable }
)";

static_assert(kCpuid1Ecx == 0 && kCpuid7Ebx == 1 && kCpuid7Ecx == 2 &&
              kCpuid7Sub1Eax == 3 && kCpuidExtendedEcx == 4 && kXcr0 == 5 &&
              kHwcap == 6);

constexpr std::string_view kX86Features = R"(
%registers = type { i32, i32, i32, i32 }

define internal %registers @kiln.cpuid(i32 %leaf, i32 %subleaf) #0 {
  %result = call %registers asm sideeffect "cpuid",
      "={ax},={bx},={cx},={dx},0,2"(i32 %leaf, i32 %subleaf)
  ret %registers %result
}

define internal void @kiln.set(ptr %features, i64 %word, i32 %bits)
    alwaysinline #0 {
  %place = getelementptr i32, ptr %features, i64 %word
  store i32 %bits, ptr %place
  ret void
}

define internal void @kiln.features(ptr %features) #0 {
start:
  %leaf1 = call %registers @kiln.cpuid(i32 1, i32 0)
  %leaf1.ecx = extractvalue %registers %leaf1, 2
  call void @kiln.set(ptr %features, i64 0, i32 %leaf1.ecx)
  %extended = call %registers @kiln.cpuid(i32 u0x80000001, i32 0)
  %extended.ecx = extractvalue %registers %extended, 2
  call void @kiln.set(ptr %features, i64 4, i32 %extended.ecx)
  ; Without OSXSAVE xgetbv traps, and nothing in leaf 7 is of use.
  %osxsave = and i32 %leaf1.ecx, u0x08000000
  %enabled = icmp ne i32 %osxsave, 0
  br i1 %enabled, label %state, label %done
state:
  %xcr0 = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %xcr0.low = extractvalue { i32, i32 } %xcr0, 0
  call void @kiln.set(ptr %features, i64 5, i32 %xcr0.low)
  %leaf0 = call %registers @kiln.cpuid(i32 0, i32 0)
  %last = extractvalue %registers %leaf0, 0
  %has7 = icmp uge i32 %last, 7
  br i1 %has7, label %seventh, label %done
seventh:
  %leaf7 = call %registers @kiln.cpuid(i32 7, i32 0)
  %leaf7.ebx = extractvalue %registers %leaf7, 1
  call void @kiln.set(ptr %features, i64 1, i32 %leaf7.ebx)
  %leaf7.ecx = extractvalue %registers %leaf7, 2
  call void @kiln.set(ptr %features, i64 2, i32 %leaf7.ecx)
  %sub1 = call %registers @kiln.cpuid(i32 7, i32 1)
  %sub1.eax = extractvalue %registers %sub1, 0
  call void @kiln.set(ptr %features, i64 3, i32 %sub1.eax)
  br label %done
done:
  ret void
}
)";

// Weak, so that the object links where there is no C library.
constexpr std::string_view kArmFeatures = R"(
declare extern_weak i64 @getauxval(i64)

define internal void @kiln.features(ptr %features) #0 {
start:
  %linked = icmp ne ptr @getauxval, null
  br i1 %linked, label %ask, label %done
ask:
  %hwcap = call i64 @getauxval(i64 16)  ; AT_HWCAP
  %low = trunc i64 %hwcap to i32
  %place = getelementptr i32, ptr %features, i64 6
  store i32 %low, ptr %place
  br label %done
done:
  ret void
}
)";

}  // namespace

std::string SupportCode(Architecture architecture) {
  return absl::StrCat(kParallel, architecture == Architecture::kX86
                                     ? kX86Features
                                     : kArmFeatures);
}

}  // namespace kiln::cpu
